"""scikit-learn's callbacks, such as its ProgressBar and ScoringMonitor, and metadata routing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from sklearn import get_config
from sklearn.callback import CallbackSupportMixin
from sklearn.utils.metadata_routing import AutoRequestMixin, process_routing

#: Writes a fit to a copy of the estimator. It is called only if a callback asks for the fit.
type Keeper = Callable[[Any], object]


class Follower:
    """Tells an estimator's callbacks of one fit and of its subtasks."""

    def __init__(self, estimator: Any, X: Any, y: Any, metadata: Any) -> None:
        self.estimator, self.X, self.y, self.metadata = estimator, X, y, metadata
        self.tasks: list[Any] = []  # Those that have begun and not ended.

    def begin(self, task: Any) -> None:
        self.tasks.append(task)
        metadata = self.metadata["on_fit_task_begin"]
        task.call_on_fit_task_begin(estimator=self.estimator, X=self.X, y=self.y, metadata=metadata)

    def begin_subtask(self, name: str) -> None:
        self.begin(self.tasks[0].subcontext(name))

    def end(self, keep: Keeper | None) -> bool:
        """End the last task that began, and tell whether a callback asks to stop."""

        def attributes() -> dict[str, Any] | None:
            if keep is None:
                return None
            keep(fitted := copy(self.estimator))
            return vars(fitted)

        return self.tasks.pop().call_on_fit_task_end(
            estimator=self.estimator,
            X=self.X,
            y=self.y,
            metadata=self.metadata["on_fit_task_end"],
            reconstruction_attributes=attributes,
        )


class FollowedMixin(AutoRequestMixin, CallbackSupportMixin):
    @contextmanager
    def _followed(
        self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any], n_tasks: int | None = None
    ) -> Iterator[Follower | None]:
        """For a method that is decorated ``with_callbacks``. None if no callback is set."""
        has_callbacks = hasattr(self, "_skl_callbacks")
        if has_callbacks and get_config()["enable_metadata_routing"]:
            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            metadata = process_routing(self, "fit", **weights, **params)["callback"]
        elif params:
            raise TypeError(
                f"{type(self).__name__} got the unexpected keyword arguments {list(params)}. Such "
                "arguments are for callbacks, and need metadata routing to be enabled."
            )
        elif has_callbacks:
            metadata = self._get_manual_callback_params(sample_weight)
        else:
            yield None
            return
        follower = Follower(self, X, y, metadata)
        follower.begin(self._init_callback_context(max_subtasks=n_tasks))
        yield follower
        follower.end(lambda fitted: None)
