"""What `compare` and `interop` share: brokers to start, and stock clients to fetch and build."""
