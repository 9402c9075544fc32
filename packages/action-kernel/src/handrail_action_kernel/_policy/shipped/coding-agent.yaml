# For a coding agent. What only reads the project is allowed, and what is destructive or secret is denied or asks.
# The rest is left to Claude Code's own rules, modes and remembered answers. In other hosts, the rest asks.
# The tool names are those of Claude Code, of the filesystem and git MCP servers, and of Handrail's own tools.
default: abstain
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

  # For hosts with no permissions of their own. Claude Code's modes decide its Write and Edit.
  - id: edit-the-project
    tools: [write_file, edit_file, create_directory]
    when: has(inputs.path) && inside(inputs.path, '.') && !inside(inputs.path, '.claude')
    decision: allow

  - id: no-secrets
    tools: ["*"]
    when: >-
      is_secret([?inputs.?file_path, ?inputs.?notebook_path, ?inputs.?path, ?inputs.?local_path, ?inputs.?glob])
      || (tool == 'Artifact' && is_secret(inputs.?file_paths.orValue([])))
      || (tool.endsWith('read_multiple_files') && is_secret(inputs.paths))
      || (tool.endsWith('move_file') && is_secret([?inputs.?source, ?inputs.?destination]))
    decision: deny
    reason: That file may hold secrets

  - id: keep-the-gate
    tools: [Write, Edit, MultiEdit, NotebookEdit, write_file, edit_file, move_file, create_directory,
      mcp__*__write_file, mcp__*__edit_file, mcp__*__move_file, mcp__*__create_directory]
    when: >-
      [?inputs.?file_path, ?inputs.?notebook_path, ?inputs.?path, ?inputs.?source, ?inputs.?destination]
        .exists(path, is_gate_file(path) || real_path(path).matches(r'(?i)/\.git(/|$)'))
    decision: deny
    reason: An agent may not edit its own policy, its settings or .git

  - id: never-run
    tools: &shells [Bash, Monitor, PowerShell, mcp__*__*command*, mcp__*__*shell*, mcp__*__*bash*, mcp__*__*exec*,
      mcp__*__run, mcp__*__start_process]
    when: >-
      has(inputs.command) && (
        may_run(inputs.command, ['sudo', 'git push --force', 'git push -f', 'handrail-gate', 'handrail approve'])
        || is_secret(files_printed(inputs.command, context))
        || is_gate_file(files_changed(inputs.command, context)))
    decision: deny
    reason: That command needs root, forces a push, prints a secret file or changes the gate. Ask a person to run it

  - id: destructive
    tools: *shells
    when: has(inputs.command) && destroys(inputs.command, context)
    decision: ask
    reason: That command may destroy work or data

  - id: shows-secrets
    tools: *shells
    when: has(inputs.command) && reveals_secrets(inputs.command, context)
    decision: ask
    reason: That command may reveal a secret

  - id: discard-a-worktree
    tools: [ExitWorktree]
    when: inputs.?discard_changes.orValue(false)
    decision: ask
    reason: The worktree's changes would be lost

examples:
  - {tool: Read, inputs: {file_path: .env}, expect: deny, rule: no-secrets}
  - {tool: WebSearch, inputs: {query: handrail}, expect: abstain}
