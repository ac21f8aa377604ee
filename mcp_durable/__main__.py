from mcp_durable.cli import main

main()
