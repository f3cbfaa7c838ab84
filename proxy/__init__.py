"""The shell around the interceptors: the command line, the server, and everything that uses the network.

A call enters at `Pipeline.handle`, in pipeline/pipeline.py.
"""
