"""What `launchtree run` has every Python below it run at its start: attach once PyTorch has been imported.

That Python may be any version and may lack launchtree, so nothing else is imported until then. The `sitecustomize`
that this file stands in front of runs as it always did.
"""

import importlib.util
import os
import sys


class _AttachAfterTorch:
    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        # Only a loader that serves this one module may be changed.
        if spec is not None and spec.loader is not None and getattr(spec.loader, "name", None) == name:
            execute = spec.loader.exec_module

            def execute_and_attach(module: object) -> None:
                execute(module)  # type: ignore[arg-type]
                _attach()

            spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


def _attach() -> None:
    try:
        importlib.import_module("launchtree").attach()
    except Exception as error:
        print("launchtree: nothing is published from", sys.executable + ":", error, file=sys.stderr)


def _run_the_next_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    try:
        _run_the_next_sitecustomize()
    finally:
        if "torch" in sys.modules:
            _attach()
        else:
            sys.meta_path.insert(0, _AttachAfterTorch())  # type: ignore[arg-type]
