GOOSE_MODE: smart_approve
extensions:
  developer:
    enabled: true
    type: builtin
    name: developer
    bundled: true
    timeout: 300
  # Goose expands nothing in envs. env_keys names what its keyring holds.
  notes:
    enabled: true
    type: stdio
    name: notes
    description: Notes on the handbook
    cmd: python3
    args:
    - notes.py
    envs:
      TOKEN: example-notes-token
    env_keys: []
    timeout: 600
    bundled: null
    available_tools: []
  wiki:
    enabled: true
    type: streamable_http
    name: wiki
    description: ''
    uri: http://127.0.0.1:8811/mcp
    envs: {}
    env_keys:
    - WIKI_TOKEN
    headers:
      Authorization: Bearer ${WIKI_TOKEN} # from the keyring
    timeout: 300
    available_tools: [search, read_page]
  old:
    enabled: false
    type: stdio
    name: old
    cmd: python3
    args: [old.py]
