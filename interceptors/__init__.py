"""Toolweir's decisions: what a caller may do, and what a model is shown.

Plain objects go in and come out, and nothing here touches the network. For a model call,
start at `conversation/conversation.py`.
"""
