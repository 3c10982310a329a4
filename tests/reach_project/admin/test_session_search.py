from permissions.models import Session
from reach_project.admin.display import url


def test_sessions_are_found_by_the_start_of_an_id_or_by_user_or_tenant_in_any_case(company, erp, ana):
    client = company.agent("erp.getOrder")
    wanted = client.session(user="Ben").session_id
    client.session(user="Benno")
    Session.objects.filter(pk=wanted).update(tenant="Acme")

    for typed in (wanted, wanted[:8].upper(), "ben", "ACME", "ben acme"):
        found = ana.get(url(Session, q=typed)).context["cl"].result_list
        assert [str(session.pk) for session in found] == [wanted]
