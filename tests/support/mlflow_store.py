"""Real MLflow stores. The file store needs no set-up, so most tests use that."""

import os


def client(uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri or os.environ["MLFLOW_TRACKING_URI"])


def mlflow_runs(uri=None):
    experiments = [experiment.experiment_id for experiment in client(uri).search_experiments()]
    return client(uri).search_runs(experiments, order_by=["attributes.start_time"])


def mlflow_run(uri=None):
    (run,) = mlflow_runs(uri)
    return run


def mlflow_curves(uri=None, run=None):
    run = run or mlflow_run(uri)
    history = {
        key: client(uri).get_metric_history(run.info.run_id, key) for key in run.data.metrics
    }
    return {key: sorted((m.step, m.value) for m in metrics) for key, metrics in history.items()}
