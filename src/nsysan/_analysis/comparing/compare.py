def compare_runs(*a):
    raise NotImplementedError
