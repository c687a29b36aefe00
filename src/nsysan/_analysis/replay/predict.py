def predict(*a):
    raise NotImplementedError
