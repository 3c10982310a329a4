PAGES = {
    "SA": "signin_client_changelist signin_client_change signin_allowedaddress_changelist signin_allowedaddress_change",
    "S": """signin_client_add signin_client_secret signin_client_block signin_client_unblock signin_client_delete
        signin_allowedaddress_add signin_allowedaddress_delete""",
}


def rows():
    from reach_project.signin.models import AllowedAddress, Client

    return {
        "signin_client": Client.objects.create(key="dynamic:editor:1", name="Editor", kind=Client.Kind.DYNAMIC),
        "signin_allowedaddress": AllowedAddress.objects.create(kind=AllowedAddress.Kind.HOST, value="claude.ai"),
    }
