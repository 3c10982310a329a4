from permissions import services


def grant_anyway(company, role, *tools, **rules):
    """A grant that may lift another's limits, and may have expired: only an edit can give it an end that has passed."""
    grant = company.grant(role, *tools, overrides=True)
    return services.save_grant(grant.role, tools, rules | {"overrides": True}, grant=grant, by="operator")[0]
