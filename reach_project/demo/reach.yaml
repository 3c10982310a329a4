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
  newsletter:
    type: sql
    description: Who gets the sample company's newsletter
    url: sqlite:////srv/data/newsletter.db   # under REACH_FILE_ROOTS; or postgresql://..., mysql://...
    tables:
      subscriber: {allow: [select, delete], hide: [unsubscribe_code]}

roles:
  support:
    description: Answers customers
    grants:                               # what no grant names is denied, such as shop.exportCustomers
      - tools: [shop.listOrders, shop.getOrder, shop.deleteCustomer]
      - tools: [newsletter.subscriber_select, newsletter.subscriber_delete]
      - tools: [shop.getCustomer]
        hide: [phone]
      - tools: [shop.refundOrder]
        when: params.body.amount > 0 && params.body.amount <= 500
        hint: Refunds go up to 500.

agents:
  helpdesk:
    description: The support assistant
    roles: [support]
