PAGES = {
    "SA": """permissions_access_changelist permissions_access_export permissions_access_exposure
        permissions_explanation_changelist
        permissions_review_changelist permissions_review_change permissions_review_export""",
    "S": """permissions_role_narrow permissions_review_start permissions_review_choose permissions_review_sign
        permissions_review_discard""",
}
