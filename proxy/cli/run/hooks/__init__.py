"""What runs inside the agents. Whatever fails here, the agent gets what it would have got without it."""
