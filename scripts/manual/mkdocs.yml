site_name: Handrail
docs_dir: ../../docs
site_dir: ../../.cache/manual
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  AGENT.md
  SKILL.md
  __pycache__
  examples/*/index.html

theme:
  name: readthedocs
  highlightjs: false  # It would come from another host.
  navigation_depth: 2
  sticky_navigation: false
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true, pygments_style: friendly}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [dataclasses, surface.py]
            allow_inspection: false
            docstring_style: null
            filters: public
            heading_level: 2
            line_length: 80
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start: [index.md, tutorial.md, guarantees.md]
  - Agents:
      - agents.md
      - folders.md
      - runs.md
      - events.md
      - conversations.md
      - delegation.md
      - undo.md
      - testing.md
      - rerun.md
  - Models: [models.md, local-models.md, replies.md]
  - Tools: [tools.md, mcp-servers.md, connectors.md, connector-tools.md, sandbox.md, code-execution.md]
  - Policy: [policy.md, paths-and-commands.md, history.md, approvers.md, policy-testing.md]
  - The kernel: [kernel.md, failures.md, ledger.md, own-state.md]
  - Your own stack:
      - hosts/README.md
      - hosts/pydantic-ai.md
      - hosts/openai-agents.md
      - hosts/langchain.md
      - hosts/mcp.md
      - hosts/claude-code.md
      - hosts/your-own.md
      - plain-loop.md
      - django.md
  - People: [users.md, storage.md, inbox.md, chat.md]
  - Production: [stores.md, encryption.md, retention.md, deploying.md, production.md, operating.md, traces.md]
  - Small packages: [skills.md, skill-registry.md, skill-trust.md, schemas.md, templates.md]
  - Examples:
      - examples/refunds/README.md
      - examples/supervisor/README.md
      - examples/web_app/README.md
      - examples/airline/README.md
  - API:
      - api/README.md
      - api/agent-core.md
      - api/testing.md
      - api/action-kernel.md
      - api/adapters.md
      - api/skills.md
      - api/delegation-schema.md
      - api/templates.md
  - Reference: [command-line.md, limits.md, names.md, changelog.md]
  - The project: [architecture.md, benchmarks.md, contributing.md]
