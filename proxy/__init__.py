"""The shell around the interceptors: the command line, the server, and everything that uses the network.

A call enters at `pipeline.Pipeline.handle`. "Downstream" is the client's side, "upstream" the server's.
"""
