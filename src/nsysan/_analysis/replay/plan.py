def make_plan(found):
    return [], None
