from gateway.rest.door import Door


class Metrics(Door):
    pass
