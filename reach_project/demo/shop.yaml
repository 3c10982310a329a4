openapi: 3.1.0
info: {title: Sample shop, version: "1.0"}
security: [{bearer: []}]
paths:
  /orders:
    get:
      operationId: listOrders
      summary: List orders.
      tags: [orders]
      parameters:
        - {name: status, in: query, schema: {type: string, enum: [paid, shipped, delivered]}}
      responses:
        "200":
          description: The orders.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Order"}}}}
  /orders/{id}:
    parameters: [{$ref: "#/components/parameters/Order"}]
    get:
      operationId: getOrder
      summary: Get one order.
      tags: [orders]
      responses:
        "200":
          description: The order.
          content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}
  /orders/{id}/refunds:
    parameters: [{$ref: "#/components/parameters/Order"}]
    post:
      operationId: refundOrder
      summary: Pay money back to the customer of an order.
      tags: [orders]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount]
              properties:
                amount: {type: number, description: In euros.}
                note: {type: string, description: Shown to the customer.}
      responses:
        "201": {description: The refund was paid.}
        "409": {description: The amount is more than is left to refund.}
  /customers/export:
    get:
      operationId: exportCustomers
      summary: Download every customer's record.
      tags: [customers]
      responses:
        "200":
          description: The customers.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Customer"}}}}
  /customers/{id}:
    parameters:
      - {name: id, in: path, required: true, description: The customer's number., schema: {type: integer}}
    get:
      operationId: getCustomer
      summary: Get one customer.
      tags: [customers]
      responses:
        "200":
          description: The customer.
          content: {application/json: {schema: {$ref: "#/components/schemas/Customer"}}}
    delete:
      operationId: deleteCustomer
      summary: Erase a customer for good.
      tags: [customers]
      responses:
        "200": {description: The customer was erased.}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  parameters:
    Order: {name: id, in: path, required: true, description: The order's number., schema: {type: integer}}
  schemas:
    Order:
      type: object
      properties:
        id: {type: integer}
        customer: {type: integer}
        item: {type: string}
        total: {type: number}
        refunded: {type: number}
        status: {type: string}
    Customer:
      type: object
      properties:
        id: {type: integer}
        name: {type: string}
        email: {type: string, format: email}
        phone: {type: string}
