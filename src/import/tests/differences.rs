//! A flow that would behave differently from its configuration does not pass the check.

use super::*;

const ONCE: &str = "<idempotent-message-validator idExpression='#[payload.id]'/>";
const BY_VARIABLE: &str = "<idempotent-message-validator idExpression='#[vars.key]'/>";
const JOIN: &str = "<aggregate><onComplete expression='//a'/></aggregate>";
const CALL: &str = "<call><endpoint><http uri-template='http://a.example/'/></endpoint></call>";

#[track_caller]
fn is_blocked_by(xml: &str, words: &str) {
    let notes = import(xml).import.notes;
    let is_it = |note: &Note| note.blocking && note.message.contains(words);
    assert!(notes.iter().any(is_it), "{xml}: {notes:#?}");
}

#[test]
fn what_may_change_a_message_before_a_step_blocks_the_flow() {
    for (before, words) in [
        ("<set-payload value='#[payload map $.a]'/>", "DataWeave"),
        (
            "<set-payload value='#[output application/csv --- payload]'/>",
            "DataWeave",
        ),
        (
            "<set-payload value='{}' mimeType='application/json'/>",
            "mimeType",
        ),
        (
            "<ee:transform><ee:message><ee:set-payload resource='a.dwl'/></ee:message></ee:transform>",
            "<ee:transform>",
        ),
        (
            "<ee:transform target='a'><ee:message><ee:set-payload>1</ee:set-payload></ee:message></ee:transform>",
            "<ee:transform>",
        ),
        ("<http:request/><logger/>", "<http:request>"),
        ("<email:send/>", "<email:send>"),
        ("<validation:is-true/>", "<validation:is-true>"),
        ("<flow-ref name='elsewhere'/>", "elsewhere"),
        (
            "<choice><when expression='#[true]'><raise-error/></when></choice>",
            "<choice>",
        ),
        (
            "<try><idempotent-message-validator/><error-handler><on-error-continue/></error-handler></try>",
            "on-error-continue",
        ),
    ] {
        is_blocked_by(&format!("<flow>{before}{ONCE}</flow>"), words);
    }
}

#[test]
fn after_the_last_step_an_operation_ends_the_flow_and_a_transformation_blocks_it() {
    import(&format!("{ONCE}\n<db:insert/>\n<set-payload value='OK'/>"))
        .has_steps(&["name='idempotent-message-validator', type='dedupe', id='body.id', ttl='5m', durable=false"])
        .has_notes(&[(2, "the flow ends there"), (3, "<set-payload>")]);
    is_blocked_by(&format!("{ONCE}<set-payload value='#[now()]'/>"), "now()");
    is_blocked_by(
        "<aggregate><onComplete expression='//a'><xslt/></onComplete></aggregate>",
        "<xslt>",
    );
}

#[test]
fn a_variable_blocks_only_the_step_that_reads_a_value_which_the_flow_lacks() {
    let set = |value| format!("<set-variable variableName='key' value='#[{value}]'/>");
    assert!(import(&(set("uuid()") + ONCE)).import.is_runnable());
    let batch = |route| {
        format!(
            "<size-based-aggregator maxSize='2'><aggregation-complete>{route}</aggregation-complete></size-based-aggregator>"
        )
    };
    for xml in [
        set("uuid()") + BY_VARIABLE,
        // These have the value of another message than the flow's header would.
        set("1") + &batch(BY_VARIABLE.to_owned()),
        set("1") + &batch(set("2")) + BY_VARIABLE,
        format!(
            "{}<foreach>{BY_VARIABLE}{}</foreach>",
            set("1"),
            set("payload")
        ),
    ] {
        is_blocked_by(&xml, "reads \"key\"");
    }
    is_blocked_by(&batch(BY_VARIABLE.to_owned()), "\"key\" of the last item");
    is_blocked_by(&batch(ONCE.to_owned()), "payload.id");
    import(BY_VARIABLE).has_notes(&[(1, "the header \"vars.key\"")]);
}

#[test]
fn an_aggregate_is_blocked_unless_it_gets_what_synapse_would_give_it() {
    let iterate = |options, inner| {
        format!(
            "<iterate expression='//a' {options}><target><sequence>{inner}</sequence></target></iterate>"
        )
    };
    let queue = "<send><endpoint><address uri='jms:/q'/></endpoint></send>";
    let enclosed =
        "<aggregate><onComplete expression='//a' enclosingElementProperty='p'/></aggregate>";
    for (xml, words) in [
        (iterate("", "<send/><drop/>") + JOIN, "<send>"),
        (iterate("", queue) + JOIN, "<endpoint>"),
        (
            iterate(
                "",
                "<payloadFactory media-type='json'><format>{}</format></payloadFactory>",
            ) + JOIN,
            "JSON as XML",
        ),
        (iterate("", "<class/>") + JOIN, "<class>"),
        (
            iterate("", "<header name='p:Auth' value='x'/>") + JOIN,
            "p:Auth",
        ),
        (iterate("", CALL) + "<sequence key='join'/>", "join"),
        (iterate("id='one'", CALL) + JOIN, "`id`"),
        (
            iterate("preservePayload='true' attachPath='//b'", ""),
            "attachPath",
        ),
        (iterate("", CALL) + enclosed, "enclosingElementProperty"),
        (
            format!("<sequence><in><class/></in><out>{JOIN}</out></sequence>"),
            "<class>",
        ),
        (JOIN.replace("//a", "json-eval($..a)"), "several matches"),
    ] {
        is_blocked_by(&xml, words);
    }
}

#[test]
fn an_enrich_is_blocked_where_synapse_would_do_more_or_less_than_copy() {
    let number = "<property name='n' value='1' type='INTEGER'/>";
    for (source, target) in [
        ("<source xpath='//a' clone='false'/>", "xpath='//b'"),
        ("<source xpath='//a/@id'/>", "xpath='//b'"),
        ("<source xpath='//a/node()'/>", "xpath='//b'"),
        ("<source xpath='//a'/>", "xpath='//b' action='sibling'"),
        ("<source xpath='//a'/>", "xpath='//b/@id'"),
        ("<source xpath='//a/text()'/>", "xpath='//b' action='child'"),
        ("<source xpath='json-eval($.a)'/>", "type='body'"),
        ("<source type='inline'>{$ctx:n}</source>", "xpath='//b'"),
        ("<source type='inline' key='entry'/>", "type='body'"),
        ("<source type='property' property='n'/>", "xpath='//b'"),
        ("<source type='property' property='unset'/>", "xpath='//b'"),
        (
            "<source type='body'/>",
            "type='property' property='n' action='child'",
        ),
    ] {
        let xml = format!("{number}<enrich>{source}<target {target}/></enrich>{JOIN}");
        is_blocked_by(&xml, "<enrich>");
    }
}

#[test]
fn a_foreach_is_blocked_where_one_item_affects_another() {
    let each = |options: &str, inner: &str| {
        format!("<foreach expression='//a' {options}><sequence>{inner}</sequence></foreach>")
    };
    let set = "<property name='n' value='1'/>";
    let read = "<filter source='$ctx:n' regex='1'><enrich><source type='inline'><b/></source><target type='body'/></enrich></filter>";
    let json = "<payloadFactory media-type='json'><format>{}</format></payloadFactory>";
    for (xml, words) in [
        (each("", "<drop/>"), "<foreach>"),
        (each("", CALL), "<foreach>"),
        (each("", "<sequence key='elsewhere'/>"), "<foreach>"),
        (each("", "<header name='Action' value='a'/>"), "<foreach>"),
        (each("continueLoopOnFailure='true'", ""), "<foreach>"),
        ("<foreach expression='//a' sequence='gone'/>".into(), "gone"),
        (each("", json), "mixes XML and JSON"),
        (each("", "<xslt/>"), "<xslt>"),
        (each("", set) + read, "$ctx:n"),
        (
            set.to_owned() + &each("", &format!("{read}{set}")),
            "$ctx:n",
        ),
    ] {
        is_blocked_by(&(xml + JOIN), words);
    }
}

#[test]
fn a_file_that_is_given_twice_is_read_once() {
    let file = ("a.xml", JOIN);
    assert_eq!(translate_files(&[file, file]), translate_files(&[file]));
}

#[test]
fn files_refer_to_one_another_and_notes_name_theirs() {
    let imported = translate_files(&[
        (
            "a.xml",
            "<flow name='a'>\r\n<flow-ref name='b'/>\r\n</flow>",
        ),
        ("app.properties", "# sizes\nsize = 3\r\n"),
        (
            "b.xml",
            "<sub-flow name='b'><size-based-aggregator maxSize='${size}'/>\n<logger/></sub-flow>",
        ),
    ]);
    let Import { flow, notes } = imported.unwrap();
    assert!(
        flow.contains("b.xml, line 1.") && flow.contains("size = 3"),
        "{flow}"
    );
    let notes = Vec::from_iter(notes.iter().map(ToString::to_string));
    assert_eq!(notes, ["b.xml, line 2: <logger> is not translated"]);
}

#[test]
fn a_registry_key_names_the_file_of_that_name() {
    let split = "<iterate expression='//a'><target sequence='conf:/shop/join'/></iterate>";
    let join = format!("<sequence name='any'>{JOIN}</sequence>");
    let imported = translate_files(&[("a.xml", split), ("registry/join.xml", &join)]).unwrap();
    assert_eq!(imported.notes, []);
    assert!(imported.flow.contains("type = \"group\""));
}
