# The demo's tests: `reach test reach.yaml reach.test.yaml`. They need no gateway and no shop.
tests:
  - name: orders can be read
    agent: helpdesk
    tool: shop.getOrder
    params: {id: 7}
    expect: allowed
  - name: customers can be read one by one
    agent: helpdesk
    tool: shop.getCustomer
    params: {id: 1}
    expect: allowed
  - name: nobody exports all customers
    agent: helpdesk
    tool: shop.exportCustomers
    expect: refused
  - name: a refund of 500 waits for a person
    agent: helpdesk
    tool: shop.refundOrder
    params: {id: 7, body: {amount: 500}}
    expect: held
  - name: a cent more is refused
    agent: helpdesk
    tool: shop.refundOrder
    params: {id: 7, body: {amount: 500.01}}
    expect: refused
  - name: so is a negative refund
    agent: helpdesk
    tool: shop.refundOrder
    params: {id: 7, body: {amount: -20}}
    expect: refused
  - name: erasing a customer waits for people
    agent: helpdesk
    tool: shop.deleteCustomer
    params: {id: 1}
    expect: held
  - name: subscribers can be listed
    agent: helpdesk
    tool: newsletter.subscriber_select
    params: {where: {status: bounced}}
    expect: allowed
  - name: their unsubscribe codes cannot be searched
    agent: helpdesk
    tool: newsletter.subscriber_select
    params: {where: {unsubscribe_code: abc}}
    expect: refused
    error: invalid_params
  - name: a review can be answered
    agent: helpdesk
    labels: [untrusted]
    tool: reviews.reply
    params: {id: 1, body: {text: Thank you.}}
    expect: allowed
  - name: the answer waits once the agent has also read private data
    agent: helpdesk
    labels: [untrusted, private]
    tool: reviews.reply
    params: {id: 1, body: {text: Thank you.}}
    expect: held
  - name: the support team reads its own drafts
    agent: assistant
    user: cara
    tool: wiki.myDrafts
    expect: allowed
  - name: other employees may not use the assistant
    agent: assistant
    user: dev
    claims: {groups: [sales]}
    tool: wiki.myDrafts
    expect: refused
    error: not_granted
