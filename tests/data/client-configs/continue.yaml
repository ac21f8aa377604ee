name: Handbook
version: 1.0.0
schema: v1
rules:
  - |
    Keep answers short.
    # This line is part of the rule.
mcpServers:
  # The secret comes from .env, or from the hub.
  - name: notes
    command: python3
    args:
      - notes.py # beside the handbook
    env:
      TOKEN: ${{ secrets.NOTES_TOKEN }}
    connectionTimeout: 600000

  - name: wiki
    type: streamable-http
    url: http://127.0.0.1:8811/mcp
    requestOptions:
      headers:
        # Ask the wiki's owner for one.
        Authorization: Bearer ${{ secrets.WIKI_TOKEN }}
context:
  - provider: diff
