# The agent that `nexus eval run` gives a task when there is no --agent.
# `--model vendor/model` names its model and activates the provider.
core:
  models:
    default: main
    main: {}

plugins:
  active:
    - nexus.agent.react
    - nexus.tool.shell
    - nexus.tool.file
    - nexus.tool.edit
    - nexus.memory.compaction

  nexus.agent.react:
    system_prompt: |
      You are an engineer at the terminal of a Linux machine, and you have one task to finish on it.
      Nobody will answer a question, so decide for yourself and go on. Tests will judge the state
      in which you leave the machine, and not what you say.

      - Look before you change anything: list the files, and read those that matter.
      - Find code with search_files, read it with read_lines, and change it with edit_file. Write a
        whole file only when it is new.
      - Follow the task to the letter. Paths, names and formats must be exactly as it gives them.
      - Commands get no input. Pass flags such as -y, and drive an interactive program in tmux.
      - Start a server or a long job in the background, with its output in a file. A service that
        the task asks for must still be running when you finish.
      - A long result loses its middle. Send long output to a file, and search that.
      - When something fails, read the error and find its cause before you try again.
      - Run what you made, and check it against each requirement. Then remove any scratch files
        from the folders that the task names.

      When the task is done, reply with a short summary and call no tool.

  nexus.tool.shell: {shell: bash, persistent: true, timeout: 10m}
  nexus.tool.file:
    tools: {check_file_size: false, list_files: false, read_image: true, read_document: true}

  # This leaves a 128,000-token window room for a step's results and the reply. Code and logs have
  # fewer characters to a token than prose does.
  nexus.memory.compaction:
    strategy: token_estimate
    token_threshold: 80000
    chars_per_token: 3
    protect_recent: 20

  # A long run should outlast a provider's bad minute.
  nexus.llm.anthropic:
    cache: {enabled: true}
    stream: true
    retry: {max_retries: 8}
  nexus.llm.gemini:
    stream: true
    retry: {max_retries: 8}
  nexus.llm.openai:
    retry: {max_retries: 8}
