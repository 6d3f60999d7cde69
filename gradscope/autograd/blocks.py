"""`with` blocks that users may keep, enter again, nest and put on functions."""

import functools
import inspect
import threading
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Block:
    """A context manager and decorator that opens a fresh single-use one each time."""

    def __init__(self, open_one: Callable[[], AbstractContextManager[None]]) -> None:
        self._open_one = open_one
        self._open_by_thread: dict[int, list[AbstractContextManager[None]]] = defaultdict(list)

    def __enter__(self) -> None:
        opened = self._open_one()
        opened.__enter__()
        self._open_by_thread[threading.get_ident()].append(opened)

    def __exit__(self, *error: Any) -> None:
        self._open_by_thread[threading.get_ident()].pop().__exit__(*error)

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._open_one():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The block covers the generator's own code, and not its caller's between two items.
            generator = function(*args, **kwargs)
            resume, given = generator.send, None
            while True:
                try:
                    with self._open_one():
                        item = resume(given)
                except StopIteration as end:
                    return end.value
                try:
                    resume, given = generator.send, (yield item)
                except BaseException as error:
                    resume, given = generator.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))
