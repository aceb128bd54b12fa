"""Known plugins, published weights and data archives."""
