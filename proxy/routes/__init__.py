"""The routes that Toolweir answers itself."""
