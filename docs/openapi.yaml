openapi: 3.1.0
info:
  title: The operator's API of mcp-durable
  version: "1"
  license: { name: MIT, identifier: MIT }
  description: >-
    The routes that the console itself uses. Times are ISO 8601 in UTC, unless their type is a number: then they are
    seconds since 1970. Arguments, results and rules come as JSON text, so that no number in them is rounded.
    Later releases may add fields.
servers:
  - url: "{origin}/console"
    description: "`mcp-durable serve --http`, with `auth`"
    variables: { origin: { default: "http://127.0.0.1:8765" } }
  - url: "{origin}"
    description: "`mcp-durable console`, whose `--json` prints its origin and its token"
    variables: { origin: { default: "http://127.0.0.1:8700" } }
security:
  - bearer: []

paths:
  /api/pulse:
    get:
      operationId: getPulse
      summary: Whether anything has changed, and how much waits for a person
      responses:
        "200":
          description: It is cheap enough to poll.
          content: { application/json: { schema: { $ref: "#/components/schemas/Pulse" } } }
        default: { $ref: "#/components/responses/Failure" }

  /api/attention:
    get:
      operationId: getAttention
      summary: The calls that wait for a person
      responses:
        "200":
          description: The oldest 20 of each queue.
          content:
            application/json:
              schema:
                type: object
                required: [approval, unknown, blocked]
                properties:
                  approval: { type: array, items: { $ref: "#/components/schemas/Summary" } }
                  unknown: { type: array, items: { $ref: "#/components/schemas/Summary" } }
                  blocked:
                    description: Held for a login or a changed tool.
                    type: array
                    items: { $ref: "#/components/schemas/Summary" }
        default: { $ref: "#/components/responses/Failure" }

  /api/calls:
    get:
      operationId: listCalls
      summary: A page of calls, newest first
      parameters:
        - name: state
          in: query
          description: "`unknown` takes in every uncertain write, a cancelled one too."
          schema: { $ref: "#/components/schemas/State" }
        - name: effect
          in: query
          description: "`changed` stands for `applied`, `unknown` and `compensated`."
          schema: { oneOf: [{ $ref: "#/components/schemas/Effect" }, { const: changed }] }
        - name: since
          in: query
          description: Only calls made, sent or ended since. A duration such as `1h`, or a time, in `zone` or else UTC.
          schema: { type: string }
        - { name: until, in: query, description: Only calls made by then., schema: { type: string } }
        - { name: zone, in: query, description: "For those two, such as `Europe/Berlin`.", schema: { type: string } }
        - name: errors
          in: query
          description: Only calls that failed, were denied, are uncertain or got an error result.
          schema: { type: boolean }
        - { name: workspace, in: query, description: "A folder's whole path, or its name.", schema: { type: string } }
        - { name: run, in: query, description: "A run's name, or its envelope's id.", schema: { type: string } }
        - { name: held, in: query, schema: { $ref: "#/components/schemas/PauseReason" } }
        - name: search
          in: query
          description: Text in the tool's name, the arguments, the result, the error, the key, the run or any id.
          schema: { type: string, maxLength: 200 }
        - { name: envelope, in: query, description: Only the calls beneath this envelope., schema: { type: string } }
        - { name: limit, in: query, description: At most 50., schema: { type: integer, minimum: 1, default: 50 } }
        - { name: below, in: query, description: The `next` of the page before., schema: { type: integer, minimum: 1 } }
      responses:
        "200":
          description: It is the last page if `next` is null.
          content:
            application/json:
              schema:
                type: object
                required: [calls, next]
                properties:
                  calls:
                    description: Here `arguments` is cut at 200 characters, and is given for requests of up to 256 KiB.
                    type: array
                    items:
                      allOf:
                        - $ref: "#/components/schemas/Summary"
                        - { type: object, required: [seq], properties: { seq: { type: integer } } }
                  next: { type: [integer, "null"] }
        default: { $ref: "#/components/responses/Failure" }

  /api/call:
    get:
      operationId: getCall
      summary: One call, with its events, spans and receipts
      parameters:
        - $ref: "#/components/parameters/CallId"
      responses:
        "200":
          description: The call.
          content: { application/json: { schema: { $ref: "#/components/schemas/Detail" } } }
        default: { $ref: "#/components/responses/Failure" }

  /api/payload:
    get:
      operationId: getPayload
      summary: A call's arguments, result or open questions
      parameters:
        - $ref: "#/components/parameters/CallId"
        - { name: part, in: query, required: true, schema: { type: string, enum: [arguments, result, questions] } }
        - { name: page, in: query, schema: { type: integer, minimum: 1, default: 1 } }
      responses:
        "200":
          description: About 20,000 characters. The pages together are the JSON. A page past the end is the last one.
          content:
            application/json:
              schema:
                type: object
                required: [text, page, pages, characters, in_string]
                properties:
                  text: { type: string }
                  page: { type: integer }
                  pages: { type: integer }
                  characters: { type: integer }
                  in_string: { type: boolean, description: The page begins inside a string. }
        default: { $ref: "#/components/responses/Failure" }

  /api/failed-undos:
    get:
      operationId: listFailedUndos
      summary: The calls that someone has tried in vain to undo within a day
      responses:
        "200":
          description: The latest 20.
          content:
            application/json:
              schema:
                type: object
                required: [calls]
                properties:
                  calls: { type: array, items: { $ref: "#/components/schemas/Summary" } }
        default: { $ref: "#/components/responses/Failure" }

  /api/undos:
    get:
      operationId: getUndos
      summary: How the latest undo of some calls stands
      parameters:
        - { name: ids, in: query, description: Up to 200 ids with spaces between., schema: { type: string } }
      responses:
        "200":
          description: For following a `compensate` that is still under way.
          content:
            application/json:
              schema:
                type: object
                required: [undos]
                properties:
                  undos: { type: object, description: "By each call's id: null, or its undo's `id`, `status` and `detail`." }
        default: { $ref: "#/components/responses/Failure" }

  /api/schedules:
    get:
      operationId: listSchedules
      summary: The schedules, by name
      responses:
        "200":
          description: Each as in `mcp-durable schedule list --json`, with its `actions`.
          content:
            application/json:
              schema:
                type: object
                required: [schedules, no_worker]
                properties:
                  schedules: { type: array, items: { $ref: "#/components/schemas/Schedule" } }
                  no_worker: { type: string, description: What to tell a person where `has_worker` is false. }
        default: { $ref: "#/components/responses/Failure" }

  /api/rules:
    get:
      operationId: listRules
      summary: The rule in force for each tool
      responses:
        "200":
          description: Under the settings of the workspaces that serve it. Asking starts no upstream.
          content:
            application/json:
              schema:
                type: object
                required: [servers]
                properties:
                  servers:
                    type: array
                    items:
                      type: object
                      required: [id, name, workspaces, fault, tools]
                      properties:
                        id: { type: string }
                        name: { type: string }
                        workspaces: { type: array, items: { type: string } }
                        fault: { type: [string, "null"], description: Why its rules do not load. }
                        tools:
                          type: array
                          items: { type: object, description: "A `tool`, and its `keys`: each with its `value` and where that is `from`." }
        default: { $ref: "#/components/responses/Failure" }

  /api/runs:
    get:
      operationId: listRuns
      summary: The runs, newest first
      parameters:
        - { name: below, in: query, description: The `next` of the page before., schema: { type: string } }
      responses:
        "200":
          description: Up to 50, each as its envelope.
          content:
            application/json:
              schema:
                type: object
                required: [runs, next]
                properties:
                  runs:
                    type: array
                    items:
                      allOf:
                        - $ref: "#/components/schemas/Envelope"
                        - type: object
                          required: [actions, latest]
                          properties:
                            actions: { $ref: "#/components/schemas/Offered" }
                            latest: { oneOf: [{ $ref: "#/components/schemas/Summary" }, { type: "null" }] }
                  next: { type: [string, "null"] }
        default: { $ref: "#/components/responses/Failure" }

  /api/envelopes:
    get:
      operationId: listEnvelopes
      summary: Each principal's tree of envelopes
      parameters:
        - { name: root, in: query, description: Only the tree of the root with this id., schema: { type: string } }
        - name: below
          in: query
          description: The `next` of the page before, or with `root`, that tree's `older`.
          schema: { type: string }
      responses:
        "200":
          description: Each root with its newest descendants, each after its parent.
          content:
            application/json:
              schema:
                type: object
                required: [trees, next]
                properties:
                  trees:
                    type: array
                    items:
                      type: object
                      required: [envelopes, older]
                      properties:
                        envelopes:
                          type: array
                          items:
                            allOf:
                              - $ref: "#/components/schemas/Envelope"
                              - type: object
                                required: [actions]
                                properties: { actions: { $ref: "#/components/schemas/Offered" } }
                        older: { type: [string, "null"] }
                  next: { type: [string, "null"] }
        default: { $ref: "#/components/responses/Failure" }

  /api/servers:
    get:
      operationId: listServers
      summary: The upstreams and the live workers
      responses:
        "200":
          description: Asking starts no upstream. Workers first check that their remote ones answer, for up to 3 s.
          content:
            application/json:
              schema:
                type: object
                required: [servers, workers, profile]
                properties:
                  servers: { type: array, items: { $ref: "#/components/schemas/Server" } }
                  workers: { type: array, items: { type: object, description: As in `mcp-durable status --json`. } }
                  profile: { type: string, description: The `schema_profile` that the repairs are for. }
        default: { $ref: "#/components/responses/Failure" }

  /api/recovery:
    get:
      operationId: getRecovery
      summary: The figures of `mcp-durable stats --json`
      responses:
        "200":
          description: It may be up to a minute old.
          content:
            application/json:
              schema:
                type: object
                required: [at, calls, states, uncertain, held, outboxes, about]
                properties:
                  at: { type: number }
                  calls: { type: integer }
                  states: { type: object, additionalProperties: { type: integer } }
                  uncertain: { type: integer }
                  held: { type: object, additionalProperties: { type: integer } }
                  outboxes: { type: array, items: { type: object } }
                  about: { type: object, description: "Under `counts` and `times`, what the other figures mean." }
                additionalProperties: true
        default: { $ref: "#/components/responses/Failure" }

  /api/actions:
    post:
      operationId: act
      summary: Approve, deny, settle, cancel, pause, resume or undo
      description: The action is on disk before it is answered. Sending it again never does it twice.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Order" } } }
      responses:
        "200":
          description: The call or the envelope as the action left it, or for `plan` and `compensate` the plan.
          content:
            application/json:
              schema:
                oneOf:
                  - allOf: [{ $ref: "#/components/schemas/Call" }, { $ref: "#/components/schemas/Notes" }]
                  - allOf:
                      - $ref: "#/components/schemas/Envelope"
                      - $ref: "#/components/schemas/Notes"
                      - type: object
                        properties:
                          cancelled: { type: array, items: { $ref: "#/components/schemas/Acknowledgement" } }
                  - $ref: "#/components/schemas/Schedule"
                  - allOf: [{ $ref: "#/components/schemas/Plan" }, { $ref: "#/components/schemas/Notes" }]
        default: { $ref: "#/components/responses/Failure" }

  /api/tickets:
    post:
      operationId: redeemTicket
      summary: Trade a ticket for the token
      description: Only for the browser that `mcp-durable console` opens. A team's server always answers 401.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, required: [ticket], properties: { ticket: { type: string } } }
      responses:
        "200":
          description: A ticket works once.
          content:
            application/json:
              schema: { type: object, required: [token], properties: { token: { type: string } } }
        default: { $ref: "#/components/responses/Failure" }

components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: >-
        An OAuth access token with the `operator_role`, a token from `mcp-durable operator`, or the one that
        `mcp-durable console` printed. A user whom a rule names as an approver may read and decide those calls alone.

  parameters:
    CallId: { name: id, in: query, required: true, schema: { type: string } }

  responses:
    Failure:
      description: >-
        400 for a malformed request, 401 for a missing or dead token, 403 for what its holder may not do, 404 for an
        unknown id, 409 for a call that has moved on, 413 for too much text, 503 while the journal is away.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [code, message]
                properties:
                  code: { type: string, examples: [usage, unauthorized, forbidden, not_found, moved_on] }
                  message: { type: string }

  schemas:
    State: { type: string, enum: [held, running, completed, failed, cancelled, denied, unknown] }
    Effect: { type: string, enum: [none, unknown, applied, failed, compensated] }
    PauseReason:
      type: string
      enum: [approval, input, job, timer, paused, backpressure, limited, upstream_unavailable, reauth_required, tool_changed]
    Time: { type: string, format: date-time }
    MaybeTime: { type: [string, "null"], format: date-time }
    Offered:
      description: The actions that fit it as it stands. An approver is offered only `approve` and `deny`.
      type: array
      items: { type: string, enum: [approve, deny, resolve, pause, resume, cancel, compensate] }
    Notes:
      type: object
      required: [notes]
      properties:
        notes:
          description: For a person, such as that someone else had done it first, or that no worker is there to send it.
          type: array
          items: { type: string }

    Order:
      type: object
      required: [action, id]
      additionalProperties: false
      properties:
        action:
          type: string
          enum: [approve, deny, resolve, cancel, pause, resume, plan, compensate, pause_schedule, resume_schedule, remove_schedule]
        id: { type: string, description: "A call's. `cancel`, `pause`, `resume`, `plan` and `compensate` take an envelope's too. Or a schedule's name." }
        reason: { type: [string, "null"], maxLength: 2000, description: "For `approve`, `deny` and `cancel`." }
        outcome: { type: string, enum: [applied, not_applied, run_again], description: For `resolve`. }
        evidence: { type: string, maxLength: 4000, description: "For `resolve`: what you checked, and what it showed." }
        plan: { type: string, description: "For `compensate`: the `digest` that `plan` gave." }

    Pulse:
      type: object
      required: [version, now, waiting, workers, actor, operator, most_counted]
      properties:
        version: { type: integer, description: It moves whenever a call or an envelope does. }
        now: { type: number }
        waiting:
          type: object
          required: [approval, unknown, blocked]
          properties: { approval: { type: integer }, unknown: { type: integer }, blocked: { type: integer } }
        workers: { type: integer }
        actor: { type: string, description: The name under which this token acts. }
        operator: { type: boolean, description: False for one who may only approve and deny. }
        most_counted: { type: integer, description: The counts stop here. }

    Call:
      type: object
      required:
        [id, server, tool, state, effect, uncertain, effect_class, pause_reason, reason, attempts, principal, roles,
         envelope_id, run, run_attempt, schedule, left_over, key, tool_call_id, epoch, trace_id, span_id, created_at,
         sent_at, ended_at, expires_at, not_before, retry_at, delivered, owner, approval, job, cancel, terminal_ack,
         verdict, repeated, repeats, compensates, compensation, usage, actions, is_error, workspace, undo]
      properties:
        id: { type: string }
        server: { type: string }
        tool: { type: string }
        state: { $ref: "#/components/schemas/State" }
        effect: { $ref: "#/components/schemas/Effect" }
        uncertain: { type: boolean, description: It is a write that may or may not have taken effect. }
        undo:
          description: How its latest undo stands.
          type: [object, "null"]
          required: [id, status]
          properties:
            id: { type: string }
            status: { type: string, enum: [under_way, undone, failed, changed, unknown] }
        is_error: { type: boolean, description: Its server answered with an error. }
        workspace: { type: string, description: The folder in which it was made. }
        repeats: { type: [string, "null"], description: The call that it runs again. }
        effect_class: { type: string, enum: [read, idempotent, write] }
        pause_reason: { oneOf: [{ $ref: "#/components/schemas/PauseReason" }, { type: "null" }] }
        reason: { type: [string, "null"], description: "Why it is held, or why it ended without an answer." }
        attempts: { type: integer }
        principal: { type: string }
        roles: { type: array, items: { type: string }, description: Those that its caller had. }
        envelope_id: { type: string }
        run: { type: [string, "null"] }
        run_attempt: { type: [string, "null"] }
        schedule: { type: [string, "null"], description: The name of the schedule that it is a firing of. }
        left_over: { type: boolean, description: Its run has begun again and gone on without it. }
        key: { type: [string, "null"], description: Its idempotency key. }
        tool_call_id: { type: [string, "null"] }
        epoch: { type: integer }
        trace_id: { type: string }
        span_id: { type: string }
        created_at: { $ref: "#/components/schemas/Time" }
        sent_at: { $ref: "#/components/schemas/MaybeTime" }
        ended_at: { $ref: "#/components/schemas/MaybeTime" }
        expires_at: { $ref: "#/components/schemas/MaybeTime" }
        not_before: { $ref: "#/components/schemas/MaybeTime" }
        retry_at: { $ref: "#/components/schemas/MaybeTime" }
        delivered: { type: boolean, description: A caller has been told how it came out. }
        owner: { type: [string, "null"], description: The worker that has it. }
        approval:
          type: [object, "null"]
          required: [by, at, ref]
          properties:
            by: { type: string }
            at: { $ref: "#/components/schemas/Time" }
            ref: { type: string }
            reason: { type: string }
            until: { $ref: "#/components/schemas/Time" }
            approver: { type: array, items: { type: string }, description: The approver's name and roles. }
        job:
          type: [object, "null"]
          required: [kind, ref, until]
          properties:
            kind: { type: string, enum: [job, task] }
            ref: { description: What the upstream calls it. }
            until: { $ref: "#/components/schemas/Time" }
        cancel:
          type: [object, "null"]
          required: [by, at]
          properties:
            by: { type: string }
            at: { $ref: "#/components/schemas/Time" }
            reason: { type: string }
            envelope: { type: string, description: The envelope whose cancel this is a part of. }
            epoch: { type: integer }
            run_step: { type: integer }
            effect_cursor: { type: integer }
        terminal_ack: { $ref: "#/components/schemas/Ack" }
        verdict: { $ref: "#/components/schemas/Verdict" }
        repeated: { $ref: "#/components/schemas/Verdict" }
        compensates: { type: [string, "null"], description: The call that this one undoes. }
        compensation: { type: [string, "null"], description: The call that undoes this one. }
        usage:
          type: object
          required: [attempts, running_time, bytes_sent, bytes_received, cost, last_progress]
          properties:
            attempts: { type: integer }
            running_time: { type: number }
            bytes_sent: { type: integer }
            bytes_received: { type: integer }
            cost: { type: number }
            last_progress: { type: [number, "null"] }
        actions: { $ref: "#/components/schemas/Offered" }

    Ack:
      description: What came of passing a cancel on.
      type: [string, "null"]
      enum: [never_sent, answered, confirmed, unconfirmed, null]
    Verdict:
      type: [object, "null"]
      required: [outcome, by, at, evidence]
      properties:
        outcome: { type: string, enum: [applied, not_applied, run_again] }
        by: { type: string }
        at: { $ref: "#/components/schemas/Time" }
        evidence: { type: string }
        automatic: { type: boolean }
        started_at: { $ref: "#/components/schemas/Time" }
        successor: { type: string, description: "After `run_again`, the new call." }
        overridden: { type: boolean, description: "The upstream answered after all, and said otherwise." }
    Acknowledgement:
      type: object
      required: [id, state, effect, terminal_ack]
      properties:
        id: { type: string }
        state: { $ref: "#/components/schemas/State" }
        effect: { $ref: "#/components/schemas/Effect" }
        terminal_ack: { $ref: "#/components/schemas/Ack" }

    Summary:
      allOf:
        - $ref: "#/components/schemas/Call"
        - type: object
          required: [arguments, request_bytes, caller, cautions]
          properties:
            arguments:
              type: [string, "null"]
              description: JSON text. Null once it is pruned, and above 8,000 bytes, which `payload` gives.
            request_bytes: { type: [integer, "null"] }
            caller: { type: string, description: "The principal, or the delegate." }
            cautions:
              description: What to know before acting on it, such as that it risks a duplicate or has a timer.
              type: array
              items: { type: string }

    Detail:
      allOf:
        - $ref: "#/components/schemas/Summary"
        - type: object
          required: [answered, answer_bytes, round, rule, events, events_left_out, spans, receipts, trace_url]
          properties:
            answered: { type: boolean }
            answer_bytes: { type: [integer, "null"] }
            round: { type: integer, description: How often its client has replied to questions. }
            rule: { type: [string, "null"], description: "The rule that it was accepted under, as JSON text." }
            events:
              description: The first and the last 250.
              type: array
              items:
                type: object
                required: [seq, kind, at, data]
                properties:
                  seq: { type: integer }
                  kind: { type: string }
                  at: { $ref: "#/components/schemas/Time" }
                  data: { type: object }
            events_left_out: { type: integer }
            spans:
              type: array
              items:
                type: object
                required: [name, kind, span_id, parent_span_id, trace_id, start, end, attributes, links]
                properties:
                  name: { type: string }
                  kind: { type: string, enum: [SERVER, INTERNAL, CLIENT] }
                  span_id: { type: string }
                  parent_span_id: { type: [string, "null"] }
                  trace_id: { type: string }
                  start: { type: number }
                  end: { type: [number, "null"] }
                  attributes: { type: object }
                  links: { type: array, items: { type: object } }
            receipts:
              type: array
              items:
                type: object
                required: [seq, kind, at, text]
                properties:
                  seq: { type: integer }
                  kind: { type: string }
                  at: { $ref: "#/components/schemas/Time" }
                  text: { type: string, description: "The receipt, as JSON text." }
            trace_url: { type: [string, "null"] }

    Envelope:
      type: object
      required:
        [id, parent_id, depth, principal, delegator, delegatee, run, attempt, scope, roles, state, epoch, budget, spent,
         spent_by_role, isolated, tool_call_id, created_at, expires_at, retry_at, ended_at]
      properties:
        id: { type: string }
        parent_id: { type: [string, "null"] }
        depth: { type: integer }
        principal: { type: string }
        delegator: { type: string }
        delegatee: { type: string }
        run: { type: [string, "null"] }
        attempt: { type: [string, "null"] }
        scope:
          description: Patterns. One with conditions is an object, and in `envelopes` that object's JSON text.
          type: array
          items: { type: [string, object] }
        roles:
          description: A root's are those of its user's newest token. A delegate's are those that it was issued under.
          type: array
          items: { type: string }
        state: { type: string, enum: [active, paused, cancelled, ended] }
        epoch: { type: integer }
        budget: { type: object, additionalProperties: { type: number } }
        spent:
          type: object
          required: [calls, cost, writes]
          properties: { calls: { type: integer }, cost: { type: number }, writes: { type: integer } }
        spent_by_role:
          type: object
          additionalProperties:
            type: object
            required: [calls, cost, since]
            properties: { calls: { type: integer }, cost: { type: number }, since: { $ref: "#/components/schemas/Time" } }
        isolated: { type: boolean }
        tool_call_id: { type: [string, "null"], description: "Under a `delegate` rule, the call that it was issued for." }
        created_at: { $ref: "#/components/schemas/Time" }
        expires_at: { $ref: "#/components/schemas/MaybeTime" }
        retry_at: { $ref: "#/components/schemas/MaybeTime" }
        ended_at: { $ref: "#/components/schemas/MaybeTime" }

    Plan:
      type: object
      required: [id, dry_run, calls, total, to_undo, counts, digest]
      properties:
        id: { type: string }
        dry_run: { type: boolean }
        calls:
          description: "Up to 200, latest first. `compensate` waits 5 s, and what is `under_way` then goes on."
          type: array
          items:
            type: object
            required: [id, server, tool, summary, sent_at, workspace, status, detail, undo, then, captured, compensation]
            properties:
              id: { type: string }
              server: { type: string }
              tool: { type: string }
              summary: { type: string, description: "The call's own arguments, on one line." }
              sent_at: { $ref: "#/components/schemas/MaybeTime" }
              workspace: { type: string }
              status: { type: string, enum: [to_undo, under_way, undone, failed, changed, no_undo, unknown, not_applied] }
              detail: { type: string }
              undo:
                type: [object, "null"]
                required: [tool, arguments]
                properties:
                  tool: { type: string }
                  arguments: { type: string, description: "JSON text, cut at about 4,000 characters." }
                  characters: { type: integer, description: How long that text is in full. }
              then: { type: array, items: { type: object, description: "A further step of the undo: its `tool` and `arguments`." } }
              captured: { type: boolean, description: The undo puts back what was read before the call. }
              compensation: { type: [string, "null"] }
        total: { type: integer }
        to_undo: { type: integer }
        counts: { type: object, additionalProperties: { type: integer }, description: By status. }
        digest: { type: string }

    Schedule:
      description: As in `mcp-durable schedule list --json`.
      type: object
      required: [name, server, tool, timing, state, next_at, has_worker]

    Server:
      type: object
      required: [id, name, health, problems, seen_at, workspaces, software, revision, tools, repairs, withheld, changes]
      properties:
        id: { type: string }
        name: { type: string }
        health: { type: string, enum: [up, down, idle, not_served, skipped] }
        problems: { type: array, items: { type: string } }
        seen_at: { $ref: "#/components/schemas/MaybeTime", description: "When its problem was seen, if no live worker says." }
        workspaces: { type: array, items: { type: string }, description: The folders in which it is served. }
        software: { type: string }
        revision: { type: [string, "null"] }
        tools: { type: [array, "null"], items: { type: string }, description: Null until it has listed them. }
        repairs: { type: array, items: { type: object, description: A change made to a tool's schema. } }
        withheld: { type: array, items: { type: object, description: "A `tool` that is not listed, and the `reason`." } }
        changes: { type: array, items: { type: object, description: "A changed `tool`, its `diff`, and whether that is `pending`." } }
