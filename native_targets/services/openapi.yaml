openapi: 3.0.3
info: {title: Shop, version: "1"}
paths:
  /items:
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewItem"}
      responses:
        "201": {$ref: "#/components/responses/Item"}
        "422": {description: Invalid}
  /items/{item_id}:
    parameters:
      - {name: item_id, in: path, required: true, schema: {type: integer}}
    get:
      responses:
        "200": {$ref: "#/components/responses/Item"}
        4XX: {description: No such item}
    put:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [pack_size]
              properties:
                pack_size: {$ref: "#/components/schemas/Amount"}
      responses:
        "200": {$ref: "#/components/responses/Item"}
        4XX: {description: Refused}
    delete:
      responses:
        "200": {description: Deleted}
        4XX: {description: No such item}
  /search:
    get:
      parameters:
        - {name: q, in: query, schema: {type: string}}
      responses:
        "200": {description: How many items match}
  /quotes:
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [prices]
              properties:
                prices: {type: array, items: {$ref: "#/components/schemas/Amount"}}
                currency: {type: string, enum: [EUR, USD, GBP]}
      responses:
        "200": {description: The total}
        "422": {description: Invalid}
components:
  schemas:
    Amount: {type: integer, minimum: 0, maximum: 10000}
    NewItem:
      type: object
      required: [name, stock]
      properties:
        name: {type: string}
        stock: {$ref: "#/components/schemas/Amount"}
  responses:
    Item:
      description: An item
      content:
        application/json:
          schema:
            allOf:
              - {$ref: "#/components/schemas/NewItem"}
              - {type: object, required: [id], properties: {id: {type: integer}}}
