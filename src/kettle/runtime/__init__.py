"""What a package runs on. It is copied into each one, so it imports only torch and itself."""
