//! A node's links, and the outlets that they stand for.

/// The first four links, whatever they are called.
const ROLES: [&str; 4] = ["done", "bypass", "failure", "nohit"];

/// A way out of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Outlet(usize);

impl Outlet {
    /// The first link, by which aggregates leave.
    pub const DONE: Self = Self(0);

    /// Its place in [`Node::outlets`](super::Node::outlets).
    pub fn index(self) -> usize {
        self.0
    }
}

pub(super) struct Links {
    /// The four roles, then the names of further links.
    pub outlets: Vec<String>,
    /// Each link's name, and the outlet of the first link of that name.
    links: Vec<(String, Outlet)>,
    pub bypass: Outlet,
    pub failure: Outlet,
    pub nohit: Outlet,
}

impl Links {
    pub fn new(names: &[&str]) -> Self {
        let mut outlets = ROLES.map(String::from).to_vec();
        let mut links: Vec<(String, Outlet)> = Vec::new();
        for (place, &name) in names.iter().enumerate() {
            let outlet =
                match links.iter().find(|(known, _)| known == name) {
                    Some((_, shared)) => *shared,
                    None if place < ROLES.len() => Outlet(place),
                    None => Outlet(ROLES.iter().position(|role| *role == name).unwrap_or_else(
                        || {
                            outlets.push(name.to_owned());
                            outlets.len() - 1
                        },
                    )),
                };
            links.push((name.to_owned(), outlet));
        }
        let [bypass, failure, nohit] =
            [1, 2, 3].map(|place| links.get(place).map_or(Outlet(place), |link| link.1));
        Self {
            outlets,
            links,
            bypass,
            failure,
            nohit,
        }
    }

    /// The bypass link, unless it carries another role's messages as well.
    pub fn unshared_bypass(&self) -> Option<Outlet> {
        Some(self.bypass)
            .filter(|bypass| ![Outlet::DONE, self.failure, self.nohit].contains(bypass))
    }

    pub fn named(&self, name: &str) -> Option<Outlet> {
        self.links
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, outlet)| *outlet)
    }

    /// The link of this name, or else the link in this role.
    pub fn named_or_in_role(&self, name: &str) -> Option<Outlet> {
        self.named(name).or_else(|| {
            Some(
                self.links
                    .get(ROLES.iter().position(|role| *role == name)?)?
                    .1,
            )
        })
    }
}
