# For a coding agent. It reads and edits the project, a person approves all else, and secrets are refused.
# The tool names are those of Claude Code, of the filesystem and git MCP servers, and of Handrail's own tools.
default: ask
rules:
  - id: read-the-project
    tools: [Read, Glob, Grep, read_file, read_text_file, read_media_file, read_multiple_files,
      list_files, list_directory, list_directory_with_sizes, directory_tree, search_files, get_file_info,
      git_status, git_log, git_show, git_diff, git_diff_staged, git_diff_unstaged, git_branch]
    when: >-
      ([?inputs.?file_path, ?inputs.?path, ?inputs.?repo_path] + inputs.?paths.orValue([]))
        .all(path, inside(path, '.'))
      && (tool != 'Glob' || !inputs.pattern.matches(r'(^|[{,])[/~]|\.\.'))
    decision: allow

  - id: edit-the-project
    tools: &writers [Write, Edit, NotebookEdit, write_file, edit_file, create_directory]
    when: >-
      (has(inputs.file_path) || has(inputs.notebook_path) || has(inputs.path))
      && [?inputs.?file_path, ?inputs.?notebook_path, ?inputs.?path].all(path, inside(path, '.'))
    decision: allow

  # Options are listed too, since some write files: git log --output=FILE.
  - id: look-around
    tools: [Bash]
    when: >-
      only_runs(inputs.command, ['ls', 'pwd', 'cat', 'head', 'tail', 'wc',
                                 'git status', 'git diff', 'git log', 'git show'])
      && !is_secret(shell_words(inputs.command))
      && shell_words(inputs.command).all(word, word.startsWith('-')
        ? word.matches(r'^(-[a-zA-Z0-9]+|--(all|cached|graph|name-only|oneline|short|staged|stat)?)$')
        : inside(word, '.') && !word.matches(r'[*?\[]|^[=~]'))
    decision: allow

  - id: plan-and-delegate
    tools: [Agent, Task, TodoWrite, TaskCreate, TaskGet, TaskList, TaskUpdate, ToolSearch,
      list_allowed_directories]
    decision: allow

  - id: no-secrets
    tools: ["*"]
    when: >-
      is_secret([?inputs.?file_path, ?inputs.?notebook_path, ?inputs.?path, ?inputs.?glob])
      || (tool == 'read_multiple_files' && is_secret(inputs.paths))
      || (tool == 'move_file' && is_secret([inputs.source, inputs.destination]))
      || (tool == 'Bash' && only_runs(inputs.command, ['cat', 'head', 'tail', 'cp', 'source', 'git show'])
        && is_secret(shell_words(inputs.command)))
    decision: deny
    reason: That file may hold secrets

  # If you move this file, change its name here and in the examples.
  - id: keep-the-gate
    tools: *writers
    when: >-
      [?inputs.?file_path, ?inputs.?notebook_path, ?inputs.?path].exists(path,
        inside(path, ["policy.yaml", '.claude', '.mcp.json']) || real_path(path).matches(r'(?i)/\.git(/|$)'))
    decision: deny
    reason: An agent may not edit its own policy, its settings or .git

  - id: never-run
    tools: [Bash]
    when: may_run(inputs.command, ['sudo', 'git push --force', 'git push -f', 'handrail-gate', 'handrail approve'])
    decision: deny
    reason: Ask a person to run that command

examples:
  - {tool: Read, inputs: {file_path: src/app.py}, expect: allow}
  - {tool: Read, inputs: {file_path: .env}, expect: deny, rule: no-secrets}
  - {tool: Edit, inputs: {file_path: src/app.py}, expect: allow}
  - {tool: Edit, inputs: {file_path: "policy.yaml"}, expect: deny, rule: keep-the-gate}
  - {tool: Bash, inputs: {command: git log --oneline | head -5}, expect: allow}
  - {tool: Bash, inputs: {command: ls && touch x}, expect: ask}
  - {tool: Bash, inputs: {command: git push origin --force}, expect: deny, rule: never-run}
