"""Learning from rollouts: simulators, critics, gradient estimators and the final check."""
