# For an agent that may look at the project and change nothing. Secrets are refused.
# The tool names are those of Claude Code, of the filesystem and git MCP servers, and of Handrail's own tools.
default: deny
rules:
  - id: read-the-project
    tools: [Read, Glob, Grep, read_file, read_text_file, read_media_file, read_multiple_files,
      list_files, list_directory, list_directory_with_sizes, directory_tree, search_files, get_file_info,
      list_allowed_directories, git_status, git_log, git_show, git_diff, git_diff_staged, git_diff_unstaged,
      git_branch]
    when: >-
      ([?inputs.?file_path, ?inputs.?path, ?inputs.?repo_path] + inputs.?paths.orValue([]))
        .all(path, inside(path, '.'))
      && (tool != 'Glob' || !inputs.pattern.matches(r'(^|[{,])[/~]|\.\.'))
    decision: allow

  # Any server can take these names, so only a full path shows that it is the project which is read.
  - id: read-through-mcp
    tools: [mcp__*__read_file, mcp__*__read_*_file, mcp__*__read_multiple_files, mcp__*__list_directory*,
      mcp__*__directory_tree, mcp__*__search_files, mcp__*__get_file_info,
      mcp__*__git_status, mcp__*__git_log, mcp__*__git_show, mcp__*__git_diff*]
    when: >-
      [[?inputs.?path, ?inputs.?repo_path] + inputs.?paths.orValue([])].all(paths,
        size(paths) > 0 && paths.all(path, path.startsWith('/') && inside(path, '.')))
    decision: allow

  - id: look-around
    tools: [Bash]
    when: only_reads(inputs.command, context) && !inputs.?dangerouslyDisableSandbox.orValue(false)
    decision: allow

  - id: plan-and-delegate
    tools: [Agent, Task, ListAgents, TodoWrite, TaskCreate, TaskGet, TaskList, TaskUpdate, ToolSearch]
    decision: allow

  - id: left-to-claude-code
    tools: [Skill, EnterPlanMode, ExitPlanMode, AskUserQuestion]
    decision: abstain

  - id: its-memory-and-saved-output
    tools: [Read]
    when: >-
      has(inputs.file_path) && real_path(inputs.file_path)
        .matches(r'/\.claude/(plans|projects/[^/]+/(memory|[^/]+/tool-results))/|/claude-\d+/.+/tasks/')
    decision: abstain

  - id: no-secrets
    tools: ["*"]
    when: >-
      is_secret([?inputs.?file_path, ?inputs.?notebook_path, ?inputs.?path, ?inputs.?local_path, ?inputs.?glob])
      || (tool == 'Artifact' && is_secret(inputs.?file_paths.orValue([])))
      || (tool.endsWith('read_multiple_files') && is_secret(inputs.paths))
      || (tool.endsWith('move_file') && is_secret([?inputs.?source, ?inputs.?destination]))
    decision: deny
    reason: That file may hold secrets

examples:
  - {tool: Read, inputs: {file_path: src/app.py}, expect: allow}
  - {tool: Read, inputs: {file_path: .env}, expect: deny, rule: no-secrets}
  - {tool: Edit, inputs: {file_path: src/app.py}, expect: deny}
  - {tool: Bash, inputs: {command: git status | head -5}, expect: allow}
  - {tool: Bash, inputs: {command: ls > files.txt}, expect: deny}
