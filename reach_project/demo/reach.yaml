# The demo's configuration. Copy it to start your own, then run `reach apply reach.yaml`.
version: 1

connectors:
  shop:
    type: rest
    description: Orders, customers and refunds of the sample company
    openapi: shop.yaml                    # relative to this file
    base_url: http://127.0.0.1:8001       # the demo puts a free port here
    auth: {type: bearer, secret: token}   # the value: REACH_SECRET_SHOP__TOKEN, or `reach connector secret`
    tools:
      refundOrder: {tags: [funds]}        # moves money, so a person approves each call
      deleteCustomer: {quorum: 2}         # DELETE is held by default; this one needs two people
  reviews:
    type: rest
    description: The shop's public reviews
    base_url: http://127.0.0.1:8001
    auth: {type: bearer, secret: token}
    labels: [untrusted, public, outbound]   # anyone can write a review, and anyone can read a reply
    operations:
      getReview:
        path: /reviews/{id}
        description: One review.
        parameters: {id: integer}
      reply:
        method: POST
        path: /reviews/{id}/replies
        description: Answer a review, in public.
        parameters: {id: integer}
        body: {type: object, required: [text], properties: {text: {type: string}}}
  newsletter:
    type: sql
    description: Who gets the sample company's newsletter
    url: sqlite:////srv/data/newsletter.db   # under REACH_FILE_ROOTS; or postgresql://..., mysql://...
    tables:
      subscriber: {allow: [select, delete], hide: [unsubscribe_code]}
  wiki:
    type: rest
    description: A system in which each person has their own account
    base_url: http://127.0.0.1:8002       # the demo puts a free port here
    auth:                                 # each call goes with the token of the person that it is for
      type: user_oauth2
      authorize_url: http://127.0.0.1:8002/authorize
      token_url: http://127.0.0.1:8002/token
      client_id: reach
    operations:
      myDrafts: {path: /drafts, description: The drafts that only you can see}

roles:
  employee:
    grants:
      - tools: [wiki.myDrafts]
  support:
    description: Answers customers
    grants:                               # what no grant names is denied, such as shop.exportCustomers
      - tools: [shop.listOrders, shop.getOrder, shop.deleteCustomer]
      - tools: [newsletter.subscriber_select, newsletter.subscriber_delete]
      - tools: [reviews.getReview, reviews.reply]
      - tools: [shop.getCustomer]
        hide: [phone]
      - tools: [shop.refundOrder]
        when: params.body.amount > 0 && params.body.amount <= 500
        hint: Refunds go up to 500.

agents:
  helpdesk:
    description: The support assistant
    roles: [support]
  assistant:
    description: What employees use from their own editor
    roles: [employee]
    sign_in: {groups: [support-team]}
