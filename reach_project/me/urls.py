from django.urls import path

from reach_project.me import linking, views

urlpatterns = [
    path("", views.index, name="me"),
    path("calls/<uuid:call_id>/confirm/", views.decide, {"decision": "confirm"}, name="me_confirm"),
    path("calls/<uuid:call_id>/decline/", views.decide, {"decision": "decline"}, name="me_decline"),
    path("clients/<uuid:session_id>/disconnect/", views.disconnect, name="me_disconnect"),
    path("clients/<uuid:session_id>/clear/", views.clear_labels, name="me_clear_labels"),
    path("password/", views.password, name="me_password"),
    path("requests/", views.ask, name="me_ask"),
    path("accounts/<slug:connector>/", linking.link, name="me_link"),
    path("accounts/<slug:connector>/callback/", linking.linked, name="me_linked"),
    path("accounts/<uuid:account_id>/unlink/", linking.unlink, name="me_unlink"),
    path("accounts/<uuid:account_id>/agents/<int:agent_id>/remove/", linking.withdraw, name="me_withdraw"),
]
