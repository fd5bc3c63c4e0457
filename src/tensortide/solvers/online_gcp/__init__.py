"""OnlineGCP: stochastic gradient descent on any loss. Start at `solver`."""
