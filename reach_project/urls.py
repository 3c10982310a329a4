from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

handler429 = "reach_project.login.pages.too_many"  # allauth looks for it here.

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("admin/", include("reach_project.login.urls")),
    path("admin/", admin.site.urls),
    path("me/", include("reach_project.me.urls")),
    path("", include("reach_project.signin.urls")),
    path("", include("audit.urls")),
]
