# This policy binds every agent below the supervisor too.
default: deny
rules:
  - {id: delegation, tools: [analyst, releaser, announcer], decision: allow}
  - {id: reading, tools: [error_rate], decision: allow}
  - {id: deploys, tools: [deploy], when: "'releaser' in agents", decision: allow}
  - {id: rollbacks, tools: [roll_back], decision: ask, reason: This changes what is live.}
  - {id: announcements, tools: [announce], decision: ask, reason: Customers will read this.}
