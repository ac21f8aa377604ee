"""The side of each topic for Linux and macOS. Only the module of the same name in `platform` imports one."""
