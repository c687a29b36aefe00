class Forecaster:
    @classmethod
    def of(cls, found):
        return cls()
