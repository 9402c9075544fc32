# Both run the installed `handrail-skills`. Give the folder of the skills in `args`.
- id: handrail-skills-validate
  name: Validate skills
  description: Fails for a skill that cannot load, hides characters or breaks the Agent Skills spec.
  entry: handrail-skills validate
  language: system
  pass_filenames: false
  always_run: true
- id: handrail-skills-lock
  name: Check skills against their lock
  description: Fails when a skill differs from skills.lock.
  entry: handrail-skills lock --check
  language: system
  args: [skills]
  pass_filenames: false
  always_run: true
