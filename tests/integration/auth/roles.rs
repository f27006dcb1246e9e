//! Authorization of every operation and route for every role, and of user-supplied paths.

use lakebin::domain::{Access, ErrorKind, JobId, Reason, Role};
use lakebin::service::api::{Change, Destructive, Operation, Query, Visitor, visit};
use lakebin::service::auth::ReplaceToken;
use lakebin::service::backup::CreateBackup;
use lakebin::service::recycle_bin::{Delete, Hold, Selection};
use lakebin::service::repair::Verify;
use lakebin::service::tables::{CountRows, Preview, Source};
use lakebin::service::undo::UndoLoad;
use serde_json::{Value, json};

use crate::support::*;

const TABLE: &str = "prod.sales.t";
const BACKUP: &str = "other.db.t";
const DROPPED_TABLE: &str = "prod.sales.gone";

/// Builds a request body for `operation` that succeeds on a new [`RoleFixture`].
fn build_sample_request(operation: &str, fixture: &RoleFixture) -> Value {
    // Operations ignore unknown fields.
    json!({
        "catalog": if operation == "bin.disable" { "other" } else { "prod" },
        "name": match operation { "database.create" => "prod.fresh", "database.drop" => "prod.empty", "table.add" => "lake.db.added", "backup.verify" | "backup.restore" | "backup.prune" => BACKUP, _ => TABLE },
        "user": if operation == "user.add" { "fresh" } else { "spare" },
        "entry": DROPPED_TABLE, "selection": {"entries": [DROPPED_TABLE]}, "source": {"table": TABLE}, "within": "prod.sales", "database": "prod.sales",
        "target": match operation { "backup.create" => Some(BACKUP), "bin.exclude" => Some("other"), _ => None }, "keep": 1,
        "new_name": if operation == "backup.restore" { "other.db.restored" } else { "renamed" }, "on": true, "limit": 5, "access": "read", "id": fixture.job, "incident": fixture.incident, "type": "orphans", "filter": [["region", "north"]], "location": (operation == "table.add").then(|| fixture.lake.get_location("elsewhere")), "tables": [TABLE], "since": fixture.restore_time, "at": (operation == "incident.open").then_some(fixture.restore_time), "to": {"time": fixture.restore_time},
    })
}

/// Lists each REST route with its minimum role and a request body that succeeds.
fn list_rest_routes(fixture: &RoleFixture) -> Vec<(&'static str, Role, Value)> {
    let build_rename_body = |from: &str| json!({"source": {"namespace": ["sales"], "name": from}, "destination": {"namespace": ["sales"], "name": "renamed"}});
    let updates = json!([{"action": "set-properties", "updates": {"k": "v"}}]);
    let build_register_body = |metadata: &Value| json!({"name": "fresh", "metadata-location": metadata});
    let mut routes = vec![
        ("GET /namespaces", Role::User, Value::Null),
        ("POST /namespaces", Role::Admin, json!({"namespace": ["fresh"]})),
        ("DELETE /namespaces/{namespace}", Role::Admin, Value::Null),
        ("POST /namespaces/{namespace}/properties", Role::Admin, json!({"updates": {"k": "v"}})),
        ("POST /namespaces/{namespace}/tables", Role::Edit, json!({"name": "fresh", "schema": build_schema()})),
        ("POST /namespaces/{namespace}/views", Role::Edit, build_view_definition("fresh")),
        ("POST /namespaces/{namespace}/register", Role::Edit, build_register_body(&fixture.dropped_table)),
        ("POST /namespaces/{namespace}/register-view", Role::Edit, build_register_body(&fixture.dropped_view)),
        ("POST /namespaces/{namespace}/tables/{table}", Role::Edit, json!({"updates": updates})),
        ("POST /namespaces/{namespace}/views/{view}", Role::Edit, json!({"updates": updates})),
        ("DELETE /namespaces/{namespace}/tables/{table}", Role::Edit, Value::Null),
        ("DELETE /namespaces/{namespace}/views/{view}", Role::Edit, Value::Null),
        ("POST /namespaces/{namespace}/tables/{table}/unregister", Role::Admin, Value::Null),
        ("POST /namespaces/{namespace}/tables/{table}/metrics", Role::Read, json!({})),
        ("POST /tables/rename", Role::Edit, build_rename_body("t")),
        ("POST /views/rename", Role::Edit, build_rename_body("v")),
        (
            "POST /transactions/commit",
            Role::Edit,
            json!({"table-changes": [{"identifier": {"namespace": ["sales"], "name": "t"}, "updates": updates}]}),
        ),
    ];
    let read_routes = [
        "GET /namespaces/{namespace}",
        "HEAD /namespaces/{namespace}",
        "GET /namespaces/{namespace}/tables",
        "GET /namespaces/{namespace}/views",
        "GET /namespaces/{namespace}/tables/{table}",
        "HEAD /namespaces/{namespace}/tables/{table}",
        "GET /namespaces/{namespace}/views/{view}",
        "HEAD /namespaces/{namespace}/views/{view}",
    ];
    routes.extend(read_routes.map(|route| (route, Role::Read, Value::Null)));
    routes
}

fn build_view_definition(name: &str) -> Value {
    let query = json!({"type": "sql", "sql": "select 1", "dialect": "spark"});
    json!({"name": name, "schema": build_schema(), "view-version": {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "representations": [query], "default-namespace": []}})
}

struct RoleFixture {
    lake: TestLake,
    incident: Option<String>,
    restore_time: lakebin::domain::Time,
    server: TestServer,
    /// For `Role::User` (with edit access elsewhere), `Read`, `Edit` and `Admin`.
    tokens: [String; 4],
    revoked_token: String,
    job: Option<JobId>,
    dropped_table: Value,
    dropped_view: Value,
}

impl RoleFixture {
    async fn new() -> Self {
        let lake = TestLake::with_settings("[catalogs.lake]\ntype = 'delta'\nwarehouse = 'delta'").await;
        lake.create_database("lake.db").await;
        lake.append_delta_rows("elsewhere", 1, &[1]).await;
        let server = lake.start_server().await;
        lake.create_database("prod.empty").await;
        lake.apply_and_wait(lakebin::service::recycle_bin::Configure {
            catalog: "other".into(),
            enable: true,
            ..Default::default()
        })
        .await
        .unwrap();
        let partitioned_definition =
            json!({"partition-spec": {"fields": [{"source-id": 2, "name": "region", "transform": "identity"}]}});
        lake.create_table_with(TABLE, "wh/sales/t", partitioned_definition)
            .await
            .append_to_partition(json!(["north"]), &[&["1", "north"]])
            .await;
        lake.admin
            .run_change(CreateBackup {
                name: parse_name(TABLE),
                target: parse_name(BACKUP),
                history: false,
                repair: false,
            })
            .await
            .unwrap();
        let modified_table = lake.create_table("prod.sales.spoilt", "wh/sales/spoilt", &[1]).await;
        let restore_time = lake.admin.service.clock().now();
        lake.advance_clock("1s");
        modified_table.append(&[2]).await;
        let undo = UndoLoad {
            tables: vec![parse_name("prod.sales.spoilt")],
            at: restore_time,
            versions: Vec::new(),
            rerun: Vec::new(),
            frozen_for_this: Vec::new(),
        };
        let incident = lake.apply_and_wait(undo).await.unwrap().incident;
        let dropped_table =
            json!(lake.create_table(DROPPED_TABLE, "wh/sales/gone", &[1]).await.get_metadata_location().await);
        lake.drop_table(DROPPED_TABLE).await;
        lake.create_table("prod.sales.junk", "wh/junk", &[]).await;
        let job = lake
            .apply_and_wait(Delete { selection: Selection::Entries(vec![lake.drop_table("prod.sales.junk").await]) })
            .await
            .unwrap()
            .job;
        server.send_expecting_success("POST /v1/prod/namespaces/sales/views", build_view_definition("v")).await;
        let dropped_view = server
            .send_expecting_success("POST /v1/prod/namespaces/sales/views", build_view_definition("old"))
            .await["metadata-location"]
            .clone();
        lake.admin.run_change(Hold { entry: lake.drop_table("prod.sales.old").await, on: true }).await.unwrap();

        let create_token = async |user, access, database| lake.create_user(user, &[(access, database)]).await.1;
        let revoked_token = create_token("spare", Access::Edit, "prod.sales").await;
        lake.admin.run_change(ReplaceToken { user: "spare".into() }).await.unwrap();
        let tokens = [
            create_token("stranger", Access::Edit, "prod.empty").await,
            create_token("reader", Access::Read, "prod.sales").await,
            create_token("editor", Access::Edit, "prod.sales").await,
            server.token.clone(),
        ];
        Self { lake, incident, restore_time, server, tokens, revoked_token, job, dropped_table, dropped_view }
    }
}

#[derive(Default)]
struct OperationCollector(Vec<(&'static str, Role, bool)>);

impl OperationCollector {
    fn add<O: Operation>(&mut self, is_mutating: bool) {
        self.0.push((O::NAME, O::ROLE, is_mutating));
    }
}

impl Visitor for OperationCollector {
    fn query<Q: Query>(&mut self) {
        self.add::<Q>(false);
    }

    fn change<C: Change>(&mut self) {
        self.add::<C>(true);
    }

    fn destructive<D: Destructive>(&mut self) {
        self.add::<D>(true);
    }
}

/// Sends `request` with invalid tokens and as each role. Recreates `fixture` after an allowed mutating request.
async fn check_every_role(
    fixture: &mut RoleFixture,
    minimum_role: Role,
    is_mutating: bool,
    request: impl Fn(&RoleFixture) -> (String, Value),
) {
    let (request_line, body) = request(fixture);
    for token in ["", "lkb_unknown", &fixture.revoked_token] {
        assert_eq!(fixture.server.send_request_as(token, &request_line, body.clone()).await.0, 401, "{request_line}");
    }
    for (index, role) in [Role::User, Role::Read, Role::Edit, Role::Admin].into_iter().enumerate() {
        let (status, response) =
            fixture.server.send_request_as(&fixture.tokens[index], &request_line, request(fixture).1).await;
        let is_allowed = status < 300 || response["kind"] == "refused";
        assert!(
            if role >= minimum_role { is_allowed } else { status == 403 && !is_allowed },
            "{request_line} as {role}: {status} {response}"
        );
        if is_mutating && is_allowed {
            *fixture = RoleFixture::new().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_operation_and_route_enforces_its_minimum_role() {
    let mut fixture = RoleFixture::new().await;
    let mut collector = OperationCollector::default();
    visit(&mut collector);
    for (operation, role, is_mutating) in collector.0 {
        // Only an administrator can view another user's job.
        let minimum_role = if operation == "job.show" { Role::Admin } else { role };
        check_every_role(&mut fixture, minimum_role, is_mutating, |fixture| {
            (format!("POST /api/{operation}?confirm=unseen"), build_sample_request(operation, fixture))
        })
        .await;
    }

    let mut tested_routes: Vec<String> =
        list_rest_routes(&fixture).iter().map(|(route, ..)| route.replacen(' ', " /v1/{prefix}", 1)).collect();
    for (index, route) in tested_routes.iter().enumerate() {
        let database = if route.ends_with("{namespace}") && route.starts_with("DELETE") { "empty" } else { "sales" };
        let request_line = route
            .replace("{prefix}", "prod")
            .replace("{namespace}", database)
            .replace("{table}", "t")
            .replace("{view}", "v");
        let minimum_role = list_rest_routes(&fixture)[index].1;
        check_every_role(&mut fixture, minimum_role, minimum_role > Role::Read, |fixture| {
            (request_line.clone(), list_rest_routes(fixture).swap_remove(index).2)
        })
        .await;
    }
    for request_line in ["GET /v1/config?warehouse=prod", "GET /metrics", "GET /api/openapi.json"] {
        check_every_role(&mut fixture, Role::User, false, |_| (request_line.into(), Value::Null)).await;
    }
    let mut served_routes = lakebin::server::list_endpoints();
    served_routes.sort();
    tested_routes.sort();
    assert_eq!(tested_routes, served_routes);
}

#[tokio::test]
async fn lists_show_a_user_only_their_own_databases() {
    let fixture = RoleFixture::new().await;
    let unauthorized_token = &fixture.tokens[0];
    for request_line in [
        "POST /api/bin.list",
        "POST /api/table.list",
        "POST /api/database.list",
        "POST /api/catalog.list",
        "POST /api/job.list",
        "POST /api/incident.list",
        "GET /v1/prod/namespaces",
    ] {
        let (status, response) = fixture
            .server
            .send_request_as(unauthorized_token, request_line, json!({"catalog": "prod", "within": "prod"}))
            .await;
        assert!(
            status == 200 && !response.to_string().contains("sales") && !response.to_string().contains("other"),
            "{request_line}: {response}"
        );
    }
    assert_eq!(
        fixture.server.send_request_as(unauthorized_token, "POST /api/bin.status", json!({"catalog": "prod"})).await.1
            ["entries"],
        0
    );
    assert_eq!(
        fixture.server.send_request_as(unauthorized_token, "POST /api/bin.status", json!({"catalog": "other"})).await.0,
        403
    );
}

#[tokio::test]
async fn user_cannot_set_or_register_a_location_outside_their_grants() {
    let lake = TestLake::new().await;
    lake.create_database("prod.hr").await;
    let server = lake.start_server().await;
    let (_, ana) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    let restricted_table = lake.create_table("prod.hr.salaries", "wh/hr/salaries", &[1]).await;
    lake.create_table("prod.hr.moved", "wh/sales/moved", &[1]).await;
    let dropped_metadata = lake.create_table("prod.hr.held", "wh/sales/held", &[1]).await.get_metadata_location().await;
    lake.drop_table("prod.hr.held").await;
    std::os::unix::fs::symlink(lake.root.join("wh/hr"), lake.root.join("wh/sales/link")).unwrap();
    let tables = "POST /v1/prod/namespaces/sales/tables";
    let get_status = async |request_line: &str, body| server.send_request_as(&ana, request_line, body).await.0;
    assert_eq!(
        get_status(
            tables,
            json!({"name": "own", "schema": build_schema(), "location": lake.get_location("wh/sales/own")})
        )
        .await,
        200
    );

    for directory in [
        "wh/hr/salaries",
        "wh/hr/new",
        "wh/sales",
        "wh",
        "wh/sales_2/t",
        "wh/sales/moved/data",
        "wh/sales/held",
        "wh/sales/link/new",
        "elsewhere",
    ] {
        let directory = lake.get_location(directory);
        assert_eq!(
            get_status(tables, json!({"name": "x", "schema": build_schema(), "location": directory})).await,
            403,
            "{directory}"
        );
        assert_eq!(
            get_status(
                tables,
                json!({"name": "x", "schema": build_schema(), "properties": {"write.data.path": directory}})
            )
            .await,
            403,
            "{directory}"
        );
        for update in [
            json!({"action": "set-location", "location": directory}),
            json!({"action": "set-properties", "updates": {"write.metadata.path": directory}}),
        ] {
            assert_eq!(get_status(&format!("{tables}/own"), json!({"updates": [update]})).await, 403, "{directory}");
        }
    }
    let metadata_in_root =
        json!({"action": "set-properties", "updates": {"write.metadata.path": lake.get_location("wh/sales/metadata")}});
    assert_eq!(get_status(&format!("{tables}/own"), json!({"updates": [metadata_in_root]})).await, 403);
    let duplicate_uuid_updates = json!([
        {"action": "assign-uuid", "uuid": restricted_table.read_metadata_json().await["table-uuid"]},
        {"action": "add-schema", "schema": build_schema()},
        {"action": "set-location", "location": lake.get_location("wh/sales/impostor")},
    ]);
    assert_eq!(
        get_status(
            &format!("{tables}/impostor"),
            json!({"requirements": [{"type": "assert-create"}], "updates": duplicate_uuid_updates})
        )
        .await,
        403
    );
    let copy = lake.write_file("wh/sales/copy/metadata/0.metadata.json");
    std::fs::write(&copy, restricted_table.read_metadata_json().await.to_string()).unwrap();
    for metadata in [
        json!(restricted_table.get_metadata_location().await),
        json!(dropped_metadata),
        json!(copy),
        json!(lake.root.join("config.toml")),
        json!("/no/such/file"),
    ] {
        assert_eq!(
            get_status("POST /v1/prod/namespaces/sales/register", json!({"name": "x", "metadata-location": metadata}))
                .await,
            403,
            "{metadata}"
        );
    }
}

#[tokio::test]
async fn paths_written_into_a_manifest_are_neither_read_nor_deleted_for_a_user() {
    let lake = TestLake::new().await;
    let (ana, _) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    let table = lake.create_table(TABLE, "wh/sales/t", &[1]).await;
    let property_update = lakebin::service::tables::SetProperties {
        name: parse_name(TABLE),
        set: [("k".into(), "v".into())].into(),
        remove: Vec::new(),
    };
    ana.run_change(property_update).await.unwrap();
    table.append_at(&lake.get_location("wh/hr/raw/salaries.parquet"), &[99]).await;
    table.delete_rows(&[5]).await;
    for sets_data_path in [false, true] {
        if sets_data_path {
            table.edit_metadata(|json| json["properties"]["write.data.path"] = json!(lake.get_location("wh/hr"))).await;
        }
        let source = Source::Table(parse_name(TABLE));
        assert_reason!(
            ana.run_query(Preview { source: source.clone(), at: None, limit: 10 }).await,
            ErrorKind::Forbidden,
            Reason::ReadOutsideTable { .. }
        );
        assert_reason!(
            ana.run_query(CountRows { source: source.clone(), at: None }).await,
            ErrorKind::Forbidden,
            Reason::ReadOutsideTable { .. }
        );
        assert_reason!(ana.run_query(Verify { source }).await, ErrorKind::Forbidden, Reason::ReadOutsideTable { .. });
    }
    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert_eq!(lake.list_files("wh"), ["hr/raw/salaries.parquet".to_owned()].into());
}
