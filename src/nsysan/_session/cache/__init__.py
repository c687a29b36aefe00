"""Events and exports kept between runs. Losing any of it costs only time."""
