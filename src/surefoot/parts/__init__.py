"""The parts that algorithms are made of: Env, Collector, Policy, Estimator, Update, StepRule."""
