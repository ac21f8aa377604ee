"""OAuth logins to upstreams: how one is made (`terminal`, `browser`), where it is kept (`stores`), and its use."""
