# Exports TEST_ASYNCAPI_SCHEMA, the JSON Schema of AsyncAPI documents, which its makers publish on npm.

provide_asyncapi_schema() {
    unset TEST_ASYNCAPI_SCHEMA
    make_node_modules "$tools/asyncapi" "$setup/asyncapi" &&
        export TEST_ASYNCAPI_SCHEMA=$tools/asyncapi/node_modules/@asyncapi/specs/schemas/3.0.0-without-\$id.json
}
