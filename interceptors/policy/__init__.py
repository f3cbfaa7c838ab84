"""Route policy: who may call what. Everything here fails closed."""
