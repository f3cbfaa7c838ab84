"""HTTP in and out. "Downstream" is the client's side, and "upstream" the server's."""
