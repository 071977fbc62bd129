"""A sweep with Optuna, which stops poor trials early through the callback."""

from typing import Any

import optuna
import tyro

import surefoot


def main(env: str = "Pendulum-v1", steps: int = 50_000, trials: int = 20) -> optuna.Study:
    """Search for the discount and λ."""

    def objective(trial: optuna.Trial) -> float:
        def report(row: dict[str, Any]) -> None:
            if row["episode_return"] is not None and row["update"] % 10 == 0:
                trial.report(row["episode_return"], row["update"])
                if trial.should_prune():
                    raise optuna.TrialPruned

        run = surefoot.train(
            env,
            steps=steps,
            seed=trial.number,  # or else the sweep would tune itself to one seed
            gamma=1 - 1 / trial.suggest_float("horizon", 10, 1000, log=True),
            gae_lambda=trial.suggest_float("gae_lambda", 0.5, 1),
            callback=report,
        )
        return run.evaluation.mean

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials)
    print(f"Best return {study.best_value:.1f}, with {study.best_params}")
    return study


if __name__ == "__main__":
    tyro.cli(main)
