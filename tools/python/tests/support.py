import torch

import graphopt.torch

# Everything must run in graphopt, however slow or wrong: the tests judge the answers themselves.
FORCED = {"strict": True, "check": False}


def compiled(model, options=FORCED, **arguments):
    """Starts afresh, so that `rows()` holds only this model's graphs."""
    torch.compiler.reset()
    rows.first = max((row.graph + 1 for row in graphopt.torch.report()), default=0)
    return torch.compile(model, backend=graphopt.torch.backend, options=options, **arguments)


def rows():
    return [row for row in graphopt.torch.report() if row.graph >= rows.first]


def assert_agree(ours, eager):
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=2e-5, equal_nan=True)


def assert_all_ran_in_graphopt():
    assert {row.executor for row in rows()} == {"graphopt"}, rows()
