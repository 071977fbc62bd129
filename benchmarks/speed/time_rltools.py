import gymnasium as gym
from clock import given_work, repeated
from rltools import PPO

work = given_work()
settings = work["settings"]
batch = settings["num_envs"] * settings["rollout_steps"]
module = PPO(
    lambda: gym.make(work["env"], disable_env_checker=True),
    enable_evaluation=False,
    STEP_LIMIT=10**6,
    N_ENVIRONMENTS=settings["num_envs"],
    ON_POLICY_RUNNER_STEPS_PER_ENV=settings["rollout_steps"],
    N_EPOCHS=settings["epochs"],
    BATCH_SIZE=batch // settings["minibatches"],
    ACTOR_ACTIVATION_FUNCTION="FAST_TANH",
    CRITIC_ACTIVATION_FUNCTION="FAST_TANH",
)
print(repeated(module.State(0).step, work, batch), flush=True)
