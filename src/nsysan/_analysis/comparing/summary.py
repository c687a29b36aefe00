class RunSummary: ...


def summarise(*a):
    raise NotImplementedError
