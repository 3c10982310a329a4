from django.urls import path

from audit.feed import feed

urlpatterns = [path("audit/feed", feed, name="audit_feed")]
