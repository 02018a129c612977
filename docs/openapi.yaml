openapi: 3.1.0
info:
  title: refexp
  version: 0.1.0
  description: >-
    Find the box that a phrase means, and write the phrase that singles out a box.
    Every response has an X-Request-ID header.
servers:
  - url: http://127.0.0.1:8080
security:
  - apiKey: []
  - {}  # on loopback, unless REFEXP_API_KEY is set

paths:
  /predictions/comprehension:
    post:
      operationId: find
      summary: The boxes that each phrase or class name means
      parameters: [{$ref: "#/components/parameters/RequestId"}]
      requestBody: {$ref: "#/components/requestBodies/Find"}
      responses: &find-responses
        "200":
          description: One match a phrase, in order, or the detections. For images, one result an image
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Matches"
                  - $ref: "#/components/schemas/Detections"
                  - $ref: "#/components/schemas/MatchesByImage"
        "400": {$ref: "#/components/responses/BadInput"}
        "401": {$ref: "#/components/responses/WrongKey"}
        "404": {$ref: "#/components/responses/NotServed"}
        "408": {$ref: "#/components/responses/SlowUpload"}
        "413": {$ref: "#/components/responses/OverLimit"}
        "415": {$ref: "#/components/responses/Compressed"}
        "500": {$ref: "#/components/responses/Failure"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /predictions/comprehension/{model_id}:
    post:
      operationId: findWithModel
      summary: The same, only if the server has this model
      parameters: &pinned-parameters
        - $ref: "#/components/parameters/ModelId"
        - $ref: "#/components/parameters/RequestId"
      requestBody: {$ref: "#/components/requestBodies/Find"}
      responses: *find-responses

  /predictions/generation:
    post:
      operationId: describe
      summary: A phrase that singles out each box
      parameters: [{$ref: "#/components/parameters/RequestId"}]
      requestBody: {$ref: "#/components/requestBodies/Describe"}
      responses: &describe-responses
        "200":
          description: One description a target, in order. For images, one result an image
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Descriptions"
                  - $ref: "#/components/schemas/DescriptionsByImage"
        "400": {$ref: "#/components/responses/BadInput"}
        "401": {$ref: "#/components/responses/WrongKey"}
        "404": {$ref: "#/components/responses/NotServed"}
        "408": {$ref: "#/components/responses/SlowUpload"}
        "413": {$ref: "#/components/responses/OverLimit"}
        "415": {$ref: "#/components/responses/Compressed"}
        "500": {$ref: "#/components/responses/Failure"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /predictions/generation/{model_id}:
    post:
      operationId: describeWithModel
      summary: The same, only if the server has this model
      parameters: *pinned-parameters
      requestBody: {$ref: "#/components/requestBodies/Describe"}
      responses: *describe-responses

  /ready:
    get:
      operationId: getReadiness
      summary: Whether every served endpoint has a worker that can answer
      security: []
      responses: &probe-responses
        "200":
          description: The check passed
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /ping:
    get:
      operationId: getHealth
      summary: Whether TorchServe is running, with or without a model
      security: []
      responses: *probe-responses

components:
  securitySchemes:
    apiKey: {type: http, scheme: bearer}

  parameters:
    ModelId:
      name: model_id
      in: path
      required: true
      schema: {$ref: "#/components/schemas/Model"}
    RequestId:
      name: X-Request-ID
      in: header
      description: Returned and logged. An invalid or missing id is replaced by a UUID
      schema: {type: string, pattern: "^[!-~]{1,128}$"}

  requestBodies:
    Find:
      description: Each image needs phrase or phrases, or for detection classes or threshold
      required: true
      content:
        application/json:
          schema:
            type: object
            oneOf: &image-or-images [{required: [image]}, {required: [images]}]
            additionalProperties: false
            properties:
              image: {$ref: "#/components/schemas/Base64Image"}
              images: {$ref: "#/components/schemas/Base64Images"}
              phrase: {$ref: "#/components/schemas/Phrase"}
              phrases: {$ref: "#/components/schemas/Phrases"}
              boxes: {$ref: "#/components/schemas/Boxes"}
              labels: {$ref: "#/components/schemas/Labels"}
              scores: {$ref: "#/components/schemas/Scores"}
              among: {$ref: "#/components/schemas/Among"}
              classes: {$ref: "#/components/schemas/Classes"}
              threshold: {$ref: "#/components/schemas/Threshold"}
              masks: {$ref: "#/components/schemas/Masks"}
              clarify: {$ref: "#/components/schemas/Clarify"}
              per_image:
                description: For each of images, fields that override the top level's
                type: array
                items:
                  type: object
                  additionalProperties: false
                  properties:
                    phrase: {$ref: "#/components/schemas/Phrase"}
                    phrases: {$ref: "#/components/schemas/Phrases"}
                    boxes: {$ref: "#/components/schemas/Boxes"}
                    labels: {$ref: "#/components/schemas/Labels"}
                    scores: {$ref: "#/components/schemas/Scores"}
                    among: {$ref: "#/components/schemas/Among"}
                    classes: {$ref: "#/components/schemas/Classes"}
                    threshold: {$ref: "#/components/schemas/Threshold"}
                    masks: {$ref: "#/components/schemas/Masks"}
                    clarify: {$ref: "#/components/schemas/Clarify"}
        multipart/form-data:
          schema:
            type: object
            oneOf: *image-or-images
            additionalProperties: false
            properties:
              image: {$ref: "#/components/schemas/ImageFile"}
              images: {$ref: "#/components/schemas/ImageFiles"}
              phrase: {$ref: "#/components/schemas/Phrase"}
              phrases: {$ref: "#/components/schemas/JsonList"}
              boxes: {$ref: "#/components/schemas/JsonList"}
              labels: {$ref: "#/components/schemas/JsonList"}
              scores: {$ref: "#/components/schemas/JsonList"}
              among: {$ref: "#/components/schemas/JsonList"}
              classes: {$ref: "#/components/schemas/JsonList"}
              threshold: {$ref: "#/components/schemas/JsonNumber"}
              masks: {$ref: "#/components/schemas/Switch"}
              clarify: {$ref: "#/components/schemas/Switch"}
              per_image: {$ref: "#/components/schemas/JsonList"}
    Describe:
      required: true
      content:
        application/json:
          schema:
            type: object
            oneOf: *image-or-images
            additionalProperties: false
            properties:
              image: {$ref: "#/components/schemas/Base64Image"}
              images: {$ref: "#/components/schemas/Base64Images"}
              boxes: {$ref: "#/components/schemas/Boxes"}
              labels: {$ref: "#/components/schemas/Labels"}
              scores: {$ref: "#/components/schemas/Scores"}
              targets: {$ref: "#/components/schemas/Targets"}
              point: {$ref: "#/components/schemas/Point"}
              style: {$ref: "#/components/schemas/Style"}
              masks: {$ref: "#/components/schemas/Masks"}
              per_image:
                description: For each of images, fields that override the top level's
                type: array
                items:
                  type: object
                  additionalProperties: false
                  properties:
                    boxes: {$ref: "#/components/schemas/Boxes"}
                    labels: {$ref: "#/components/schemas/Labels"}
                    scores: {$ref: "#/components/schemas/Scores"}
                    targets: {$ref: "#/components/schemas/Targets"}
                    point: {$ref: "#/components/schemas/Point"}
                    style: {$ref: "#/components/schemas/Style"}
                    masks: {$ref: "#/components/schemas/Masks"}
        multipart/form-data:
          schema:
            type: object
            oneOf: *image-or-images
            additionalProperties: false
            properties:
              image: {$ref: "#/components/schemas/ImageFile"}
              images: {$ref: "#/components/schemas/ImageFiles"}
              boxes: {$ref: "#/components/schemas/JsonList"}
              labels: {$ref: "#/components/schemas/JsonList"}
              scores: {$ref: "#/components/schemas/JsonList"}
              targets: {$ref: "#/components/schemas/JsonList"}
              point: {$ref: "#/components/schemas/JsonList"}
              style: {$ref: "#/components/schemas/Style"}
              masks: {$ref: "#/components/schemas/Switch"}
              per_image: {$ref: "#/components/schemas/JsonList"}

  responses:
    BadInput:
      description: The request is invalid, and the error says why
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    WrongKey:
      description: The API key is missing or wrong
      content: *error
    NotServed:
      description: This server does not have the endpoint or the model
      content: *error
    SlowUpload:
      description: The body took over 60 seconds to arrive
      content: *error
    OverLimit:
      description: The error names the limit
      content: *error
    Compressed:
      description: The request has a Content-Encoding
      content: *error
    Failure:
      description: An internal error, which the server's log gives under the request's id
      content: *error
    Unavailable:
      description: The server is full or a worker is restarting. Send the same request again
      headers:
        Retry-After:
          description: Seconds to wait
          required: true
          schema: {type: integer}
      content: *error

  schemas:
    ImageFiles:
      description: Several images, as a repeated field. They divide each limit on work equally
      type: array
      items: {$ref: "#/components/schemas/ImageFile"}
      minItems: 1
      maxItems: 8
    Base64Images:
      description: Several images. They divide each limit on work equally
      type: array
      items: {$ref: "#/components/schemas/Base64Image"}
      minItems: 1
      maxItems: 8
    ImageFile:
      description: At most 32 MB, 65,535 pixels a side and 120 megapixels; fewer in the slow formats of serving.md
      type: string
      contentMediaType: application/octet-stream
    Base64Image:
      description: The image file's bytes, within the limits of ImageFile
      type: string
      contentEncoding: base64
    JsonList:
      description: The list that a JSON body would hold, as text
      type: string
      contentMediaType: application/json
    JsonNumber: {description: The number as text, type: string, contentMediaType: application/json}
    Phrase: {type: string, minLength: 1, maxLength: 500}
    Phrases:
      description: At most 4,096 words in all
      type: array
      items: {$ref: "#/components/schemas/Phrase"}
      maxItems: 256
    Box:
      description: x_min, y_min, x_max, y_max in pixels of the image as a viewer shows it
      type: array
      items: {type: number}
      minItems: 4
      maxItems: 4
    BoxOrNull:
      oneOf: [{$ref: "#/components/schemas/Box"}, {type: "null"}]
    Boxes:
      description: The candidates. Without them, the model proposes its own
      type: [array, "null"]
      items: {$ref: "#/components/schemas/Box"}
      maxItems: 1000
    Index: {description: A position in the candidates, type: integer, minimum: 0}
    Labels:
      description: The caller's class name, or null, for each of the boxes
      type: [array, "null"]
      items: {type: [string, "null"], minLength: 1, maxLength: 500}
      maxItems: 1000
    Scores:
      description: A detector's confidence in each of the boxes. Without them, each is taken as correct
      type: [array, "null"]
      items: {$ref: "#/components/schemas/Probability"}
      maxItems: 1000
    Classes:
      description: Names to detect. With threshold alone, a fine-tuned model detects its own classes
      type: [array, "null"]
      items: {$ref: "#/components/schemas/Phrase"}
      maxItems: 256
    Threshold:
      description: The minimum score of a detection
      type: [number, "null"]
      minimum: 0
      maximum: 1
      default: 0.25
    Point:
      description: x, y in pixels. The object there, if any, is described in place of targets
      type: [array, "null"]
      items: {type: number, minimum: 0}
      minItems: 2
      maxItems: 2
    Among:
      description: The only candidates that can be meant; the others may still be landmarks
      type: [array, "null"]
      items: {$ref: "#/components/schemas/Index"}
      maxItems: 1000
    Targets:
      description: The candidates to describe; by default, all that hold an object
      type: [array, "null"]
      items: {$ref: "#/components/schemas/Index"}
      maxItems: 100
    Style: {enum: [short, appearance, full, null], default: short}
    Masks: {description: Add each box's mask, type: [boolean, "null"], default: false}
    Clarify: {description: Add a question to each match, type: [boolean, "null"], default: false}
    Switch: {enum: ["true", "false"], default: "false"}
    Mask:
      description: COCO's compressed run lengths, over the whole image
      type: object
      required: [size, counts]
      additionalProperties: false
      properties:
        size: {description: Height and width, type: array, items: {type: integer}}
        counts: {type: string}
    Probability: {type: number, minimum: 0, maximum: 1}
    Model: {description: The bundle's id, type: string}
    Size:
      type: object
      required: [width, height]
      additionalProperties: false
      properties:
        width: {type: integer}
        height: {type: integer}

    Matches:
      type: object
      required: [model, image, matches]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/Model"}
        image: {$ref: "#/components/schemas/Size"}
        matches:
          type: array
          items: {$ref: "#/components/schemas/Match"}
    Match:
      type: object
      required: [phrase, status, box, index, confidence, context, ranking, boxes, indexes, scores,
                 presence_score, ambiguity_reason, unparsed_words]
      additionalProperties: false
      properties:
        phrase: {type: string}
        status: {enum: [found, ambiguous, absent]}
        box: {$ref: "#/components/schemas/BoxOrNull", description: Null when absent}
        index: {type: [integer, "null"], description: Null when absent}
        confidence: {$ref: "#/components/schemas/Probability"}
        context:
          $ref: "#/components/schemas/BoxOrNull"
          description: The supporting object; null when it is the whole image
        ranking:
          description: The candidates considered, best first
          type: array
          items: {$ref: "#/components/schemas/Candidate"}
        boxes:
          description: Every object meant; none when absent
          type: array
          items: {$ref: "#/components/schemas/Box"}
        indexes:
          type: array
          items: {$ref: "#/components/schemas/Index"}
        scores:
          description: The probability of each of the boxes
          type: array
          items: {$ref: "#/components/schemas/Probability"}
        presence_score:
          $ref: "#/components/schemas/Probability"
          description: That some object in the image matches the phrase
        ambiguity_reason:
          description: Null unless the status is ambiguous
          enum: [multiple_candidates, low_confidence, unparsed_words, null]
        unparsed_words:
          description: Words that did not affect the answer
          type: array
          items: {type: string}
        masks:
          description: One for each of the boxes, if asked for
          type: array
          items: {$ref: "#/components/schemas/Mask"}
        question:
          description: With clarify; null unless the ambiguity_reason is multiple_candidates
          oneOf: [{$ref: "#/components/schemas/Question"}, {type: "null"}]
    Question:
      type: object
      required: [text, options, candidates]
      additionalProperties: false
      properties:
        text: {type: string}
        options:
          description: Send their indexes as among, with the reply as the phrase
          type: array
          items: {$ref: "#/components/schemas/Description"}
          minItems: 2
          maxItems: 4
        candidates:
          description: Every different object that the phrase may mean, those of the options first
          type: array
          items: {$ref: "#/components/schemas/Candidate"}
    Candidate:
      type: object
      required: [index, box, probability]
      additionalProperties: false
      properties:
        index: {$ref: "#/components/schemas/Index"}
        box: {$ref: "#/components/schemas/Box"}
        probability: {$ref: "#/components/schemas/Probability"}

    Detections:
      type: object
      required: [model, image, detections]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/Model"}
        image: {$ref: "#/components/schemas/Size"}
        detections:
          description: Each object once, highest score first
          type: array
          items: {$ref: "#/components/schemas/Detection"}
    Detection:
      type: object
      required: [index, box, label, score]
      additionalProperties: false
      properties:
        index: {$ref: "#/components/schemas/Index"}
        box: {$ref: "#/components/schemas/Box"}
        label: {type: string}
        score: {$ref: "#/components/schemas/Probability"}
        mask: {$ref: "#/components/schemas/Mask", description: If asked for}

    Descriptions:
      type: object
      required: [model, image, descriptions]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/Model"}
        image: {$ref: "#/components/schemas/Size"}
        descriptions:
          type: array
          items: {$ref: "#/components/schemas/Description"}
    Description:
      type: object
      required: [index, box, text, unambiguous, confidence]
      additionalProperties: false
      properties:
        index: {$ref: "#/components/schemas/Index"}
        box: {$ref: "#/components/schemas/Box"}
        text: {type: string}
        unambiguous: {type: boolean, description: The text is probably true and picks this box alone}
        confidence: {$ref: "#/components/schemas/Probability"}
        mask: {$ref: "#/components/schemas/Mask", description: If asked for}

    MatchesByImage:
      type: object
      required: [results]
      additionalProperties: false
      properties:
        results:
          description: For each of images, what a request with that image alone would return
          type: array
          items:
            oneOf:
              - $ref: "#/components/schemas/Matches"
              - $ref: "#/components/schemas/Detections"
              - $ref: "#/components/schemas/Error"
    DescriptionsByImage:
      type: object
      required: [results]
      additionalProperties: false
      properties:
        results:
          description: For each of images, what a request with that image alone would return
          type: array
          items:
            oneOf: [{$ref: "#/components/schemas/Descriptions"}, {$ref: "#/components/schemas/Error"}]

    Error:
      type: object
      required: [error]
      additionalProperties: false
      properties:
        error: {type: string}
    Health:
      type: object
      required: [status]
      properties:
        status: {type: string}
